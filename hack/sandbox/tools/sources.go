package tools

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var remedies = map[string]string{
	"micromamba": "it fetches the servers from conda-forge; see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
	"apt-get":    "containerd, nft, PgBouncer and promtool come from Debian's packages, so use Debian or Ubuntu, in a virtual machine if need be",
	"go":         "get it from https://go.dev/dl/",
	"ip":         "install the package iproute2",
}

// Prerequisite returns the path of a program that the machine must have, or says how to get it.
func Prerequisite(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH: %s", program, remedies[program])
	}
	return path, nil
}

func conda(name string, specs ...string) Tool {
	return Tool{Name: name, Fill: func(ctx context.Context, dir string) error {
		micromamba, err := Prerequisite("micromamba")
		if err != nil {
			return err
		}
		// Concurrent runs of micromamba time out on each other's package cache.
		unlock, err := Lock(ctx, filepath.Join(filepath.Dir(dir), "micromamba.lock"))
		if err != nil {
			return err
		}
		defer unlock()
		args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
		return Download(exec.CommandContext(ctx, micromamba, append(args, specs...)...))
	}}
}

func goProgram(name, pkg string) Tool {
	return Tool{Name: name, Fill: func(ctx context.Context, dir string) error {
		goTool, err := Prerequisite("go")
		if err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, goTool, "install", pkg)
		cmd.Env = append(os.Environ(), "GOBIN="+filepath.Join(dir, "bin"))
		return Download(cmd)
	}}
}

// debian unpacks a package, and the dependencies that the machine lacks, without installing them.
func debian(pkg string, programs ...string) Tool {
	return Tool{Name: "debian-" + pkg, Fill: func(ctx context.Context, dir string) error {
		archives := filepath.Join(dir, "archives")
		if err := downloadDebs(ctx, filepath.Join(filepath.Dir(dir), "apt"), archives, pkg); err != nil {
			return err
		}
		debs, err := os.ReadDir(archives)
		if err != nil {
			return err
		}
		for _, deb := range debs {
			if filepath.Ext(deb.Name()) != ".deb" {
				continue
			}
			if err := Run(exec.CommandContext(ctx, "dpkg", "--extract", filepath.Join(archives, deb.Name()), dir)); err != nil {
				return err
			}
		}
		if err := writeLaunchers(dir, programs); err != nil {
			return err
		}
		return os.RemoveAll(archives)
	}}
}

// downloadDebs keeps package lists of its own, so it needs no root and leaves the machine's alone.
func downloadDebs(ctx context.Context, aptDir, archives, pkg string) error {
	apt, err := Prerequisite("apt-get")
	if err != nil {
		return err
	}
	unlock, err := Lock(ctx, aptDir+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	for _, dir := range []string{aptDir, archives} {
		if err := os.MkdirAll(filepath.Join(dir, "partial"), 0o755); err != nil {
			return err
		}
	}
	options := []string{
		"-qq", "-o", "Debug::NoLocking=1", "-o", "Dir::State::Lists=" + aptDir,
		"-o", "Dir::Cache=" + aptDir, "-o", "Dir::Cache::Archives=" + archives,
	}
	if err := Download(exec.CommandContext(ctx, apt, append(options, "update")...)); err != nil {
		return err
	}
	return Download(exec.CommandContext(ctx, apt,
		append(options, "install", "--download-only", "--reinstall", "--no-install-recommends", pkg)...))
}

// writeLaunchers puts into bin/ a script for each program that finds the unpacked libraries.
func writeLaunchers(dir string, programs []string) error {
	if err := os.MkdirAll(filepath.Join(dir, "bin"), 0o755); err != nil {
		return err
	}
	for _, program := range programs {
		script := strings.Join([]string{
			`#!/bin/sh`,
			`root=${0%/*}/.. libs=$(uname -m)-linux-gnu`,
			`LD_LIBRARY_PATH="$root/usr/lib/$libs:$root/lib/$libs" exec "$root/` + program + `" "$@"`,
			``,
		}, "\n")
		if err := os.WriteFile(filepath.Join(dir, "bin", filepath.Base(program)), []byte(script), 0o755); err != nil {
			return err
		}
	}
	return nil
}
