package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// CA is a throwaway certificate authority.
type CA struct {
	PEM  []byte
	File string

	dir  string
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// Cert is a key and a certificate that is good for a server and for a client.
type Cert struct {
	CertPEM, KeyPEM   []byte
	CertFile, KeyFile string
	// BundleFile holds the key and then the certificate, as Kafka's PEM keystore does.
	BundleFile string
	// CAFile holds the issuer's certificate.
	CAFile string
}

// NewCA makes an authority that keeps its files in dir.
func NewCA(dir string) (*CA, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := certTemplate("Waybill sandbox CA")
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	ca := &CA{PEM: encodePEM("CERTIFICATE", der), File: filepath.Join(dir, "ca.crt"), dir: dir, cert: cert, key: key}
	return ca, WriteFiles(dir, map[string]string{"ca.crt": string(ca.PEM)})
}

// Pool returns a pool that trusts this authority alone.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.cert)
	return pool
}

// Issue signs a certificate for host names or addresses, by default localhost and 127.0.0.1.
func (ca *CA) Issue(commonName string, hosts ...string) (Cert, error) {
	if len(hosts) == 0 {
		hosts = []string{"localhost", Loopback}
	}
	template := certTemplate(commonName)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Cert{}, err
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key)
	if err != nil {
		return Cert{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Cert{}, err
	}
	dir, err := os.MkdirTemp(ca.dir, "cert")
	if err != nil {
		return Cert{}, err
	}
	cert := Cert{
		CertPEM: encodePEM("CERTIFICATE", der), CertFile: filepath.Join(dir, "tls.crt"),
		KeyPEM: encodePEM("PRIVATE KEY", keyDER), KeyFile: filepath.Join(dir, "tls.key"),
		BundleFile: filepath.Join(dir, "bundle.pem"), CAFile: ca.File,
	}
	return cert, WriteFiles(dir, map[string]string{
		"tls.crt": string(cert.CertPEM), "tls.key": string(cert.KeyPEM),
		"bundle.pem": string(cert.KeyPEM) + string(cert.CertPEM),
	})
}

func certTemplate(commonName string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: commonName},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(1, 0, 0),
		BasicConstraintsValid: true,
	}
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
