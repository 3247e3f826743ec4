package dispatch

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// tokenFreshness is how soon a rotated token is noticed.
const tokenFreshness = time.Second

type tokenFile struct {
	path string

	mu     sync.Mutex
	value  string
	readAt time.Time
}

// authorization returns the value of the Authorization header.
func (f *tokenFile) authorization() (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) < tokenFreshness {
		return f.value, nil
	}
	data, err := os.ReadFile(f.path)
	if err != nil {
		return "", fmt.Errorf("read the bearer token: %w", err)
	}
	token := strings.TrimSpace(delivery.Text(data))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s holds no bearer token: it must be one word of ASCII, without \"Bearer\"", f.path)
	}
	f.value, f.readAt = "Bearer "+token, time.Now()
	return f.value, nil
}
