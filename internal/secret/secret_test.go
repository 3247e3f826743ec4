package secret_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/secret"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/testenv"
)

func of(pairs ...string) *delivery.Secret {
	s := &delivery.Secret{Name: "s", Data: map[string][]byte{}}
	for i := 0; i < len(pairs); i += 2 {
		s.Data[pairs[i]] = []byte(pairs[i+1])
	}
	return s
}

func TestLoginsAsOperatorsAndPeopleWriteThem(t *testing.T) {
	for name, s := range map[string]*delivery.Secret{
		"RabbitMQ cluster operator": of("username", "ann", "password", " p w ", "host", "h"),
		"Knative":                   of("user", "ann", "password", " p w "),
		"Strimzi SCRAM":             of("password", " p w ", "sasl.jaas.config", `o.a.k.ScramLoginModule required username="ann" password=" p w ";`),
		"echo and Notepad":          of("username", "ann\n", "password", "\uFEFF p w \r\n"),
	} {
		user, password, err := secret.Login(s, "")
		require.NoError(t, err, name)
		assert.Equal(t, []string{"ann", " p w "}, []string{user, password}, name)
	}
}

func TestAMissingKeyIsNamedAndNoValueIsShown(t *testing.T) {
	s := of("username", "ann", "passwordHash", "hunter2")
	_, _, err := secret.Login(s, "")
	require.EqualError(t, err, "Secret s has no key password: add it (the keys there are [passwordHash username])")
	assert.NotContains(t, fmt.Sprintf("%v %+v", s, delivery.SASL{Secret: s}), "104") // the first byte of the hash
}

func TestCAHasEveryAuthorityAndNoKey(t *testing.T) {
	current, old := testenv.NewCA(t), testenv.NewCA(t)
	user := testenv.Issue(t, current, "user")
	ca, err := secret.CA(of(
		"ca.crt", "\uFEFF"+strings.ReplaceAll(string(current.PEM), "\n", "\r\n"),
		"ca-2027-01-01T00-00-00Z.crt", string(old.PEM)+string(user.KeyPEM),
		"ca.key", string(user.KeyPEM), "tls.crt", string(user.CertPEM),
	))
	require.NoError(t, err)
	assert.Equal(t, string(old.PEM)+string(current.PEM), ca)

	_, err = secret.CA(of("ca.p12", "binary"))
	assert.ErrorContains(t, err, "no PEM certificate under a key such as ca.crt")
}
