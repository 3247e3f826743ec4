package delivery

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Secret is a set of named values: a Kubernetes Secret mounted as a folder, or
// held in memory. It is read at each dial, so a rotation needs no restart.
type Secret struct {
	// Name is how messages refer to it. Empty means by Dir.
	Name string `json:"name,omitempty"`
	// Dir holds one file for each key.
	Dir string `json:"dir,omitempty"`
	// Data serves when Dir is empty. It is never written to a config file.
	Data map[string][]byte `json:"-"`
}

// String names the secret and shows none of its values.
func (s Secret) String() string {
	if s.Name != "" {
		return "Secret " + s.Name
	}
	return "the Secret in " + s.Dir
}

// Read returns the secret's present keys and values.
func (s Secret) Read() (map[string][]byte, error) {
	if s.Dir == "" {
		return s.Data, nil
	}
	data, err := readKeys(s.Dir)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s, err)
	}
	return data, nil
}

// Text is a value of a Secret or ConfigMap without the byte order mark and the
// final line break that an editor or echo adds.
func Text(value []byte) string {
	return strings.TrimRight(strings.TrimPrefix(string(value), "\uFEFF"), "\r\n")
}

func readKeys(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	for _, entry := range entries {
		// The kubelet keeps its versions under names that start with two dots.
		if entry.IsDir() || strings.HasPrefix(entry.Name(), "..") {
			continue
		}
		if data[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name())); err != nil {
			return nil, err
		}
	}
	return data, nil
}
