package cli

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/internal/manifest"
)

// read returns the documents of a file, or of standard input for "-".
func (a *app) read(path string) ([]manifest.Document, error) {
	if path == "-" {
		return manifest.Read("<stdin>", a.In)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return manifest.Read(path, file)
}

// expand replaces each folder with the manifests in it.
func expand(paths []string, recursive bool) (files []string, _ error) {
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		before := len(files)
		err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && name != "." && !recursive:
				return fs.SkipDir
			case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
				files = append(files, filepath.Join(path, name))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if len(files) == before {
			return nil, fmt.Errorf("%s holds no .yaml, .yml or .json file; -R looks in the folders below it", path)
		}
	}
	return files, nil
}
