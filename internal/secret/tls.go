package secret

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// keyPairs are the stems of a certificate and its key, as written by Kubernetes
// and cert-manager, a Strimzi KafkaUser, and a Strimzi KafkaAccess.
var keyPairs = []string{"tls", "user", "ssl.keystore"}

// TLSConfig builds a client's configuration from the Secrets as they are now.
// A nil t trusts the system's roots.
func TLSConfig(t *delivery.TLS) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t == nil {
		return config, nil
	}
	config.ServerName = t.ServerName
	ca, err := Trusted(t)
	if err != nil {
		return nil, err
	}
	if ca != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(ca)) {
			return nil, errors.New("the CA holds no certificate: give it as PEM text")
		}
	}
	if t.ClientSecret != nil {
		certificate, err := clientCertificate(t.ClientSecret)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// Trusted returns all the CA certificates that t names, as PEM.
func Trusted(t *delivery.TLS) (string, error) {
	if t == nil {
		return "", nil
	}
	if t.CASecret == nil {
		return t.CA, nil
	}
	ca, err := CA(t.CASecret)
	return ca + t.CA, err
}

// CA returns the certificates to trust in s as PEM. It reads every .crt and .pem
// key, since Strimzi keeps the old CA under a dated name while it replaces it.
// Only certificates are copied, so the result is safe to put in a ConfigMap.
func CA(s *delivery.Secret) (string, error) {
	values, err := Read(s)
	if err != nil {
		return "", err
	}
	var authorities, own strings.Builder
	for _, key := range slices.Sorted(maps.Keys(values.data)) {
		extension := path.Ext(key)
		if extension != ".crt" && extension != ".pem" {
			continue
		}
		out := &authorities
		if slices.Contains(keyPairs, strings.TrimSuffix(key, extension)) {
			out = &own
		}
		for block, rest := pem.Decode([]byte(values.Get(key))); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				out.Write(pem.EncodeToMemory(block))
			}
		}
	}
	switch {
	case authorities.Len() > 0:
		return authorities.String(), nil
	case own.Len() > 0:
		// A kubernetes.io/tls Secret of a CA, or of a self-signed server, has only tls.crt.
		return own.String(), nil
	}
	return "", values.lacks("PEM certificate under a key such as ca.crt")
}

func clientCertificate(s *delivery.Secret) (tls.Certificate, error) {
	values, err := Read(s)
	if err != nil {
		return tls.Certificate{}, err
	}
	for _, stem := range keyPairs {
		if key := values.Get(stem + ".key"); key != "" {
			certificate, err := tls.X509KeyPair([]byte(values.Get(stem+".crt")), []byte(key))
			if err != nil {
				return tls.Certificate{}, fmt.Errorf("%s: %s.crt and %s.key are no PEM key pair: %w", s, stem, stem, err)
			}
			return certificate, nil
		}
	}
	return tls.Certificate{}, values.lacks("client certificate in tls.crt and tls.key, or in user.crt and user.key")
}

// TLSFailure gives the cause and remedy of a failed handshake, and "" for any other error. The text is
// the same on every try, since a status is written when it changes.
func TLSFailure(err error) string {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return "the broker's certificate has expired or is not yet valid: renew it"
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unverified.Err.Error() + ": check the connection's CA and the host name"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok || errors.Is(err, http.ErrSchemeMismatch) {
		return "the listener does not speak TLS: check the port, or connect without TLS"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return fmt.Sprintf("the broker ended the handshake (%v): check the client certificate", op.Err)
	}
	return ""
}
