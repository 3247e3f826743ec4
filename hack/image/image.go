// Package image builds container images from static programs, with no daemon and no base image.
package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// User is the unprivileged user and group that every image runs as.
const User = "65532:65532"

// Spec describes an image of one layer.
type Spec struct {
	// Tags are the image's full names, such as example.com/waybill:dev.
	Tags []string
	// Files maps absolute paths in the image to files on this machine.
	Files map[string]string
	// Cmd is what runs if the container names no command.
	Cmd []string
}

// Write saves the image as an archive for `docker load`, `ctr import` or `crane push`. The same
// files give the same digest.
func (s Spec) Write(archive string) error {
	compressed, err := s.layer()
	if err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed)), nil })
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: User, Cmd: s.Cmd},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	tagged := map[name.Tag]v1.Image{}
	for _, text := range s.Tags {
		tag, err := name.NewTag(text)
		if err != nil {
			return fmt.Errorf("image name %q: %w", text, err)
		}
		tagged[tag] = image
	}
	return tarball.MultiWriteToFile(archive, tagged)
}

func (s Spec) layer() ([]byte, error) {
	var buffer bytes.Buffer
	zipper, err := gzip.NewWriterLevel(&buffer, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	files := tar.NewWriter(zipper)
	for _, dir := range s.folders() {
		if err := files.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir[1:] + "/", Mode: 0o755}); err != nil {
			return nil, err
		}
	}
	for _, target := range slices.Sorted(maps.Keys(s.Files)) {
		if err := addFile(files, target, s.Files[target]); err != nil {
			return nil, err
		}
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	err = zipper.Close()
	return buffer.Bytes(), err
}

func (s Spec) folders() []string {
	var dirs []string
	for target := range s.Files {
		for dir := path.Dir(target); len(dir) > 1; dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func addFile(files *tar.Writer, target, source string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: target[1:], Size: int64(len(content)), Mode: 0o644}
	if info.Mode()&0o100 != 0 {
		header.Mode = 0o755
	}
	if err := files.WriteHeader(header); err != nil {
		return err
	}
	_, err = files.Write(content)
	return err
}
