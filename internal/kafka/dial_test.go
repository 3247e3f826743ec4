package kafka

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// No local broker speaks AWS_MSK_IAM, so this stops at the signed request. Nothing is dialled.
func TestMSKLoginIsSignedWithTheSecretAsItIsNow(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "AMBIENT")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "ambient")
	dir := t.TempDir()
	spec := &delivery.SASL{Mechanism: delivery.MSKIAM, Secret: &delivery.Secret{Name: "aws", Dir: dir}}
	_, err := mechanism(spec, nil)
	require.ErrorContains(t, err, "Secret aws has no key accessKeyId")

	write := func(key, value string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, key), []byte(value), 0o600))
	}
	write("accessKeyId", "FIRST")
	write("secretAccessKey", "hunter2")
	login, err := mechanism(spec, nil)
	require.NoError(t, err)
	write("accessKeyId", "ROTATED")
	write("sessionToken", "session")

	_, request, err := login.Authenticate(t.Context(), "b-1.orders.abc.c2.kafka.eu-west-1.amazonaws.com:9098")
	require.NoError(t, err)
	var signed map[string]string
	require.NoError(t, json.Unmarshal(request, &signed))
	assert.Equal(t, "AWS_MSK_IAM", login.Name())
	assert.Regexp(t, `^ROTATED/\d{8}/eu-west-1/kafka-cluster/aws4_request$`, signed["x-amz-credential"])
	assert.Equal(t, "session", signed["x-amz-security-token"])
	assert.Len(t, signed["x-amz-signature"], 64)
	assert.NotContains(t, string(request), "hunter2")
}
