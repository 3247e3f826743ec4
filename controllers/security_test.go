package controllers

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/test/testenv"
)

func secretRef(name string) *v1alpha1.SecretRef { return &v1alpha1.SecretRef{Name: name} }

// unsignedToken is a JWT that Kafka's test validator accepts while it is fresh.
func unsignedToken(lifetime time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"ann","exp":%d}`, time.Now().Add(lifetime).Unix())) + "."
}

// startTokenEndpoint grants tokens to the client ann with the secret right.
func startTokenEndpoint(t *testing.T, cert sandbox.Cert) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id, secret, _ := r.BasicAuth(); id != "ann" || secret != "right" || r.FormValue("scope") != "kafka" {
			http.Error(w, "hunter2 is wrong", http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		assert.NoError(t, json.NewEncoder(w).Encode(map[string]string{"access_token": unsignedToken(time.Hour), "token_type": "Bearer"}))
	}))
	pair, err := tls.X509KeyPair(cert.CertPEM, cert.KeyPEM)
	require.NoError(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

// login is a Secret that is first wrong and then mended, with no edit to the connection.
type login struct {
	name         string
	spec         v1alpha1.BrokerConnectionSpec
	wrong, right map[string]string
	reason       string
}

func checkLogins(t *testing.T, h *harness, logins []login) {
	for _, l := range logins {
		h.SetSecret(l.name, l.wrong)
		h.Connect(l.name, l.spec)
	}
	for _, l := range logins {
		t.Run(l.name, func(t *testing.T) {
			h := h.In(t)
			_, refusal := h.WaitConnection(l.name, l.reason)
			assert.NotContains(t, refusal.Message+h.Log(), "hunter2")
			t.Log(refusal.Message)
			h.SetSecret(l.name, l.right)
		})
	}
	for _, l := range logins {
		h.WaitConnection(l.name, v1alpha1.ReasonConnected)
	}
}

// checkThreeReplicasOnOneNode is here because these tests have the package's only brokers of one node.
func checkThreeReplicasOnOneNode(h *harness, name, bothNumbers string) {
	h.t.Helper()
	refusal := h.WaitReason(name, v1alpha1.ConditionReady, topology.ReasonClusterTooSmall)
	assert.Contains(h.t, refusal.Message, bothNumbers)
	assert.Contains(h.t, refusal.Message, "set durability.replicas to 1")
	assert.Contains(h.t, h.WaitBoundary(name, policy.Storage, policy.Broken).Summary, "does not exist", "nothing is made with too few replicas")
	h.EditPolicy(name, func(p *v1alpha1.DeliveryPolicy) { p.Spec.Durability.Replicas = 1 })
	assert.Empty(h.t, h.WaitReady(name).Incidents)
}

func TestKafkaWithEachKindOfLogin(t *testing.T) {
	t.Parallel()
	h, ca, stranger := newHarness(t), testenv.NewCA(t), testenv.NewCA(t)
	server, user, impostor := testenv.Issue(t, ca, "kafka"), testenv.Issue(t, ca, "ann"), testenv.Issue(t, stranger, "ann")
	cluster := testenv.StartKafka(t, sandbox.KafkaConfig{
		TLS:       &server,
		Users:     map[string]string{"ann": "right"},
		Listeners: []sandbox.KafkaListener{{Name: "TLS", Protocol: "SSL"}, {Name: "MUTUAL", Protocol: "SSL"}, {Name: "LOGIN", Protocol: "SASL_SSL"}},
		Properties: map[string]string{
			"listener.name.mutual.ssl.client.auth":             "required",
			"sasl.enabled.mechanisms":                          "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			"listener.name.login.oauthbearer.sasl.jaas.config": `org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="kafka";`,
		},
	})
	// As Strimzi has it while it replaces the CA's key: the brokers are still on the dated one.
	h.SetSecret("ca", map[string]string{"ca.crt": string(stranger.PEM), "ca-2027-01-01T00-00-00Z.crt": string(ca.PEM), "ca.password": "hunter2"})
	over := func(listener string, tls v1alpha1.TLS, sasl *v1alpha1.SASL) v1alpha1.BrokerConnectionSpec {
		return v1alpha1.BrokerConnectionSpec{Kafka: &v1alpha1.KafkaConnection{BootstrapServers: cluster.Listener(listener), TLS: &tls, SASL: sasl}}
	}
	bySASL := func(name string, sasl v1alpha1.SASL, wrong, right map[string]string) login {
		sasl.SecretRef.Name = name
		return login{name, over("LOGIN", v1alpha1.TLS{CASecretRef: secretRef("ca")}, &sasl), wrong, right, topology.ReasonAuthenticationFailed}
	}
	type values = map[string]string
	const jaas = `org.apache.kafka.common.security.scram.ScramLoginModule required username="ann" password="x";`
	checkLogins(t, h, []login{
		{"tls", over("TLS", v1alpha1.TLS{CASecretRef: secretRef("tls")}, nil), values{"ca.crt": string(stranger.PEM)}, values{"ca.crt": string(ca.PEM)}, topology.ReasonTLSFailed},
		{
			"mutual", over("MUTUAL", v1alpha1.TLS{CASecretRef: secretRef("ca"), ClientSecretRef: secretRef("mutual")}, nil),
			values{"user.crt": string(impostor.CertPEM), "user.key": string(impostor.KeyPEM)},
			values{"user.crt": string(user.CertPEM), "user.key": string(user.KeyPEM), "ca.crt": string(stranger.PEM)}, topology.ReasonTLSFailed,
		},
		bySASL("plain", v1alpha1.SASL{Mechanism: "PLAIN"}, values{"user": "ann", "password": "hunter2"}, values{"user": "ann", "password": "right\n"}),
		bySASL("scram-256", v1alpha1.SASL{Mechanism: "SCRAM-SHA-256", Username: "ann"}, values{"password": "hunter2"}, values{"password": "right"}),
		bySASL("scram-512", v1alpha1.SASL{Mechanism: "SCRAM-SHA-512"}, values{"password": "hunter2", "sasl.jaas.config": jaas}, values{"password": "right", "sasl.jaas.config": jaas}),
		bySASL("token", v1alpha1.SASL{Mechanism: "OAUTHBEARER"}, values{"token": unsignedToken(-time.Hour)}, values{"token": unsignedToken(time.Hour)}),
		bySASL("grant", v1alpha1.SASL{Mechanism: "OAUTHBEARER", TokenURL: startTokenEndpoint(t, server), Scopes: []string{"kafka"}},
			values{"clientId": "ann", "clientSecret": "hunter2"}, values{"clientId": "ann", "clientSecret": "right"}),
	})
	h.CreatePolicy("orders", "{connectionRef: {name: scram-512}, kafka: {topic: orders}, durability: {replicas: 3}}")
	checkThreeReplicasOnOneNode(h, "orders", "needs 3 replicas and the cluster has 1 broker")
}

func TestRabbitMQOverMutualTLS(t *testing.T) {
	t.Parallel()
	h, ca, stranger := newHarness(t), testenv.NewCA(t), testenv.NewCA(t)
	server, user, impostor := testenv.Issue(t, ca, "rabbitmq"), testenv.Issue(t, ca, "ann"), testenv.Issue(t, stranger, "ann")
	cluster := testenv.StartRabbitMQ(t, sandbox.RabbitMQConfig{TLS: &server, Config: map[string]string{
		"ssl_options.verify": "verify_peer", "ssl_options.fail_if_no_peer_cert": "true",
	}})
	// As the RabbitMQ cluster operator writes it.
	h.SetSecret("login", map[string]string{"username": cluster.Username, "password": cluster.Password, "host": "elsewhere", "port": "5671"})
	h.SetSecret("user", map[string]string{"tls.crt": string(user.CertPEM), "tls.key": string(user.KeyPEM), "ca.crt": string(ca.PEM)})
	with := func(caSecret, clientSecret string) v1alpha1.BrokerConnectionSpec {
		return v1alpha1.BrokerConnectionSpec{RabbitMQ: &v1alpha1.RabbitMQConnection{
			URL: "amqps://" + cluster.Nodes[0].TLSAddr, ManagementURL: cluster.Nodes[0].ManagementTLSURL, SecretRef: *secretRef("login"),
			TLS: &v1alpha1.TLS{CASecretRef: secretRef(caSecret), ClientSecretRef: secretRef(clientSecret)},
		}}
	}
	pair := func(cert sandbox.Cert) map[string]string {
		return map[string]string{"tls.crt": string(cert.CertPEM), "tls.key": string(cert.KeyPEM)}
	}
	checkLogins(t, h, []login{
		{"trust", with("trust", "user"), map[string]string{"ca.crt": string(stranger.PEM)}, map[string]string{"ca.crt": strings.ReplaceAll(string(ca.PEM), "\n", "\r\n")}, topology.ReasonTLSFailed},
		{"client", with("user", "client"), pair(impostor), pair(user), topology.ReasonTLSFailed},
	})
	h.CreatePolicy("orders", "{connectionRef: {name: client}, rabbitmq: {queue: orders}, durability: {replicas: 3}}")
	checkThreeReplicasOnOneNode(h, "orders", "need 3 replicas and the cluster has room for 1")
}
