package kafka

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/waybill-operator/waybill/internal/secret"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

var errNoToken = errors.New("the token endpoint gave no token")

// mechanism reads the Secret once, so that a missing key is named before any dial.
func mechanism(s *delivery.SASL, trust *delivery.TLS) (sasl.Mechanism, error) {
	switch s.Mechanism {
	case delivery.OAuthBearer:
		_, err := oauthCredentials(s)
		return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) { return bearerToken(ctx, s, trust) }), err
	case delivery.MSKIAM:
		_, err := awsCredentials(s)
		return aws.ManagedStreamingIAM(func(context.Context) (aws.Auth, error) { return awsCredentials(s) }), err
	}
	_, _, err := secret.Login(s.Secret, s.Username)
	if s.Mechanism == delivery.Plain {
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			user, password, err := secret.Login(s.Secret, s.Username)
			return plain.Auth{User: user, Pass: password}, err
		}), err
	}
	login := func(context.Context) (scram.Auth, error) {
		user, password, err := secret.Login(s.Secret, s.Username)
		return scram.Auth{User: user, Pass: password}, err
	}
	if s.Mechanism == delivery.ScramSHA256 {
		return scram.Sha256(login), err
	}
	return scram.Sha512(login), err
}

// awsCredentials come from the Secret alone. The process's own cloud identity
// is never used: anyone who can make a connection could then borrow it.
func awsCredentials(s *delivery.SASL) (aws.Auth, error) {
	values, err := secret.Read(s.Secret)
	if err != nil {
		return aws.Auth{}, err
	}
	id, idErr := values.Require("accessKeyId", "AWS_ACCESS_KEY_ID")
	key, keyErr := values.Require("secretAccessKey", "AWS_SECRET_ACCESS_KEY")
	return aws.Auth{AccessKey: id, SecretKey: key, SessionToken: values.Get("sessionToken", "AWS_SESSION_TOKEN")},
		errors.Join(idErr, keyErr)
}

// oauthLogin is either a ready token or a client that can ask for one.
type oauthLogin struct{ token, clientID, clientSecret string }

func oauthCredentials(s *delivery.SASL) (oauthLogin, error) {
	values, err := secret.Read(s.Secret)
	if err != nil {
		return oauthLogin{}, err
	}
	if s.TokenURL == "" {
		token, err := values.Require("token")
		return oauthLogin{token: token}, err
	}
	id, idErr := values.Require("clientId")
	key, keyErr := values.Require("clientSecret")
	return oauthLogin{clientID: id, clientSecret: key}, errors.Join(idErr, keyErr)
}

func bearerToken(ctx context.Context, s *delivery.SASL, trust *delivery.TLS) (oauth.Auth, error) {
	login, err := oauthCredentials(s)
	if err != nil || login.token != "" {
		return oauth.Auth{Token: login.token}, err
	}
	client, err := tokenClient(trust)
	if err != nil {
		return oauth.Auth{}, err
	}
	grant := clientcredentials.Config{ClientID: login.clientID, ClientSecret: login.clientSecret, TokenURL: s.TokenURL, Scopes: s.Scopes}
	token, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The library's text quotes the response body, which does not belong in a status.
		return oauth.Auth{}, fmt.Errorf("%w (status %d): check tokenURL, and clientId and clientSecret in %s",
			errNoToken, refusal.Response.StatusCode, s.Secret)
	}
	if err != nil {
		return oauth.Auth{}, fmt.Errorf("ask for an OAuth token: %w", err)
	}
	return oauth.Auth{Token: token.AccessToken}, nil
}

// tokenClient trusts the system's roots and the connection's CA, as an identity
// provider may be public or in-house. It follows no redirect with the credentials.
func tokenClient(trust *delivery.TLS) (*http.Client, error) {
	config, err := secret.TLSConfig(nil)
	if err != nil {
		return nil, err
	}
	if config.RootCAs, err = x509.SystemCertPool(); err != nil {
		return nil, err
	}
	ca, err := secret.Trusted(trust)
	if err != nil {
		return nil, err
	}
	config.RootCAs.AppendCertsFromPEM([]byte(ca))
	return &http.Client{
		Timeout:       dialTimeout,
		Transport:     &http.Transport{TLSClientConfig: config, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}
