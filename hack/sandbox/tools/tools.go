// Package tools installs pinned programs into a cache that all checkouts share.
package tools

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// CacheEnv names the variable that moves the cache from its default, ~/.cache/waybill.
const CacheEnv = "WAYBILL_CACHE"

// Tool is a folder of the cache and the way to fill it.
type Tool struct {
	// Name is the folder's name. It holds the version, so a new pin installs afresh.
	Name string
	// Fill puts the tool into dir, which does not exist yet.
	Fill func(ctx context.Context, dir string) error
}

// Cache returns the absolute path of the cache.
func Cache() (string, error) {
	if dir := os.Getenv(CacheEnv); dir != "" {
		return filepath.Abs(dir)
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder for the tool cache; set %s: %w", CacheEnv, err)
	}
	return filepath.Join(base, "waybill"), nil
}

// Install returns the tool's folder, filling it first if need be. Any number of processes may
// call it at once, and an interrupted installation starts again.
func (t Tool) Install(ctx context.Context) (string, error) {
	cache, err := Cache()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "tools", t.Name)
	marker := filepath.Join(dir, ".installed")
	if _, err := os.Stat(marker); !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	unlock, err := Lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "installing %s\n", t.Name)
	// Conda packages record their prefix, so they cannot be staged elsewhere and renamed.
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := t.Fill(ctx, dir); err != nil {
		return "", fmt.Errorf("install %s: %w", t.Name, err)
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

// Program installs the tool and returns the path of one of its programs.
func (t Tool) Program(ctx context.Context, name string) (string, error) {
	dir, err := t.Install(ctx)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "bin", name)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%s has no program %s: %w", t.Name, name, err)
	}
	return path, nil
}

// Lock waits for an exclusive lock on a file. The kernel releases it if the process dies.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return unlock, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(50 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		unlock()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
}
