// Package secret finds logins and certificates in Secrets as Strimzi, the
// RabbitMQ operators, CloudNativePG and cert-manager write them. Its errors name
// keys and never values.
package secret

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// Values is a Secret as it was at one moment.
type Values struct {
	secret delivery.Secret
	data   map[string][]byte
}

// Read takes the present values of s.
func Read(s *delivery.Secret) (Values, error) {
	data, err := s.Read()
	return Values{*s, data}, err
}

// Get returns the text of the first of the keys that has any, or "".
func (v Values) Get(keys ...string) string {
	for _, key := range keys {
		if text := delivery.Text(v.data[key]); text != "" {
			return text
		}
	}
	return ""
}

// Require is Get for a value that must be there.
func (v Values) Require(keys ...string) (string, error) {
	if text := v.Get(keys...); text != "" {
		return text, nil
	}
	return "", v.lacks("key " + strings.Join(keys, " or "))
}

func (v Values) lacks(what string) error {
	return fmt.Errorf("%s has no %s: add it (the keys there are %v)", v.secret, what, slices.Sorted(maps.Keys(v.data)))
}

// A Strimzi SCRAM user's Secret names the user nowhere but in its JAAS line.
var jaasUsername = regexp.MustCompile(`\busername="([^"]*)"`)

// Login returns the user name and password in s. A username that is given wins.
func Login(s *delivery.Secret, username string) (user, password string, err error) {
	values, err := Read(s)
	if err != nil {
		return "", "", err
	}
	if password, err = values.Require("password"); err != nil {
		return "", "", err
	}
	if user = cmp.Or(username, values.Get("username", "user")); user != "" {
		return user, password, nil
	}
	if match := jaasUsername.FindStringSubmatch(values.Get("sasl.jaas.config")); match != nil {
		return match[1], password, nil
	}
	return "", "", values.lacks("key username")
}
