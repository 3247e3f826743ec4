package image

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(t *testing.T) string {
	dir := t.TempDir()
	for _, program := range Programs {
		require.NoError(t, os.WriteFile(filepath.Join(dir, program), []byte(program), 0o700))
	}
	archive := filepath.Join(dir, "image.tar")
	require.NoError(t, Waybill(dir, "waybill:dev").Write(archive))
	return archive
}

func build(t *testing.T) v1.Image {
	image, err := tarball.ImageFromPath(write(t), nil)
	require.NoError(t, err)
	return image
}

func TestImageHoldsTheProgramsAndRootsForAnyUser(t *testing.T) {
	modes := map[string]int64{}
	for files := tar.NewReader(mutate.Extract(build(t))); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		modes["/"+header.Name] = header.Mode
	}
	assert.Equal(t, map[string]int64{
		"/manager": 0o755, "/relay": 0o755, "/dispatcher": 0o755,
		"/etc": 0o755, "/etc/ssl": 0o755, "/etc/ssl/certs": 0o755, caRoots: 0o644,
	}, modes)
}

func TestImageAgreesWithTheDockerfile(t *testing.T) {
	dockerfile, err := os.ReadFile("../../Dockerfile")
	require.NoError(t, err)
	config, err := build(t).ConfigFile()
	require.NoError(t, err)
	assert.Contains(t, string(dockerfile), "\nUSER "+config.Config.User+"\n")
	assert.Contains(t, string(dockerfile), "\nCMD [\""+config.Config.Cmd[0]+"\"]\n")
	assert.Contains(t, string(dockerfile), caRoots+"\n")
	for _, program := range Programs {
		assert.Contains(t, string(dockerfile), " ./cmd/"+program)
	}
}

func TestDockerfileCopiesEveryPackageOfThePrograms(t *testing.T) {
	dockerfile, err := os.ReadFile("../../Dockerfile")
	require.NoError(t, err)
	args := []string{"list", "-deps", "-f", "{{with .Module}}{{if .Main}}{{slice $.ImportPath (len .Path)}}{{end}}{{end}}"}
	for _, program := range Programs {
		args = append(args, "../../cmd/"+program)
	}
	packages, err := exec.CommandContext(t.Context(), "go", args...).Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "/cmd/manager")
	for pkg := range strings.FieldsSeq(string(packages)) {
		top := strings.Split(pkg, "/")[1]
		assert.Contains(t, string(dockerfile), "\nCOPY "+top+" "+top+"\n", pkg)
	}
}

func TestUnpackGivesBackTheTagAndThePrograms(t *testing.T) {
	spec, err := Unpack(write(t), t.TempDir())
	require.NoError(t, err)
	assert.Equal(t, []string{"waybill:dev"}, spec.Tags)
	content, err := os.ReadFile(spec.Files["/relay"])
	require.NoError(t, err)
	assert.Equal(t, "relay", string(content))
	_, err = exec.LookPath(spec.Files["/relay"])
	assert.NoError(t, err, "it must be executable")
}

func TestSameFilesGiveTheSameDigest(t *testing.T) {
	first, err := build(t).Digest()
	require.NoError(t, err)
	second, err := build(t).Digest()
	require.NoError(t, err)
	assert.Equal(t, first, second)
}
