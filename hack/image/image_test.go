package image

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func build(t *testing.T) v1.Image {
	dir := t.TempDir()
	for _, program := range Programs {
		require.NoError(t, os.WriteFile(filepath.Join(dir, program), []byte(program), 0o700))
	}
	archive := filepath.Join(dir, "image.tar")
	require.NoError(t, Waybill(dir, "waybill:dev").Write(archive))
	image, err := tarball.ImageFromPath(archive, nil)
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

func TestSameFilesGiveTheSameDigest(t *testing.T) {
	first, err := build(t).Digest()
	require.NoError(t, err)
	second, err := build(t).Digest()
	require.NoError(t, err)
	assert.Equal(t, first, second)
}
