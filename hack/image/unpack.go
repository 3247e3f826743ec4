package image

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Unpack writes the files of an archive's one image into dir, and returns them with its tags.
func Unpack(archive, dir string) (Spec, error) {
	open := func() (io.ReadCloser, error) { return os.Open(archive) }
	image, err := tarball.Image(open, nil)
	if err != nil {
		return Spec{}, err
	}
	manifest, err := tarball.LoadManifest(open)
	if err != nil {
		return Spec{}, err
	}
	spec := Spec{Tags: manifest[0].RepoTags, Files: map[string]string{}}
	stream := mutate.Extract(image)
	defer func() { _ = stream.Close() }()
	for files := tar.NewReader(stream); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return spec, nil
		} else if err != nil {
			return Spec{}, err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		name := path.Join("/", header.Name)
		spec.Files[name] = filepath.Join(dir, name)
		if err := writeFile(spec.Files[name], files, header.FileInfo().Mode()); err != nil {
			return Spec{}, err
		}
	}
}

func writeFile(name string, content io.Reader, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
