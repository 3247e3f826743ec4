package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// WriteFiles makes a folder, for its owner alone, with the given files.
func WriteFiles(dir string, files map[string]string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// keyValues renders settings one to a line. A later map overrides an earlier one, and an empty
// value removes its key.
func keyValues(format string, layers ...map[string]string) string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		if merged[key] != "" {
			fmt.Fprintf(&text, format+"\n", key, merged[key])
		}
	}
	return text.String()
}
