package sandbox

import (
	"errors"
	"os"
	"path/filepath"
)

// RepoRoot finds the top of the checkout, at or above the working directory.
func RepoRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for {
		// A go.mod would not do as the mark: benchmarks have their own.
		if _, err := os.Stat(filepath.Join(dir, "hack", "sandbox", "repo.go")); err == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", errors.New("run this inside a checkout of Waybill")
		}
		dir = filepath.Dir(dir)
	}
}
