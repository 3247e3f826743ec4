// Package docs checks that the manual's links lead somewhere, and that the tests it cites exist.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	repo = os.DirFS("../..")

	fenced    = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link      = regexp.MustCompile(`\[([^\]]*)\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^a-z0-9_ -]`)
	cited     = regexp.MustCompile(`\b(?:Test|Fuzz)[A-Z]\w+`)
	declared  = regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`)
)

// files returns the text of the checkout's files whose names end as given.
func files(t *testing.T, suffix string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "node_modules"}, entry.Name()):
			return fs.SkipDir
		case strings.HasSuffix(name, suffix):
			text, err := fs.ReadFile(repo, name)
			texts[name] = string(text)
			return err
		}
		return nil
	}))
	require.NotEmpty(t, texts)
	return texts
}

func prose(page string) string { return fenced.ReplaceAllString(page, "") }

// anchors are a page's headings as GitHub spells them in an address.
func anchors(page string) (slugs []string) {
	for _, match := range heading.FindAllStringSubmatch(prose(page), -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return slugs
}

// target is a link within the checkout.
type target struct{ text, file, anchor string }

func targets(name, page string) (all []target) {
	for _, match := range link.FindAllStringSubmatch(prose(page), -1) {
		if file, anchor, _ := strings.Cut(match[2], "#"); file == "" {
			all = append(all, target{match[1], name, anchor})
		} else if !strings.Contains(file, "://") {
			all = append(all, target{match[1], path.Join(path.Dir(name), file), anchor})
		}
	}
	return all
}

func TestEveryLinkLeadsToAFileAndAHeading(t *testing.T) {
	pages := files(t, ".md")
	for name, page := range pages {
		for _, to := range targets(name, page) {
			_, err := fs.Stat(repo, to.file)
			if assert.NoError(t, err, "linked from %s", name) && to.anchor != "" {
				assert.Contains(t, anchors(pages[to.file]), to.anchor, "%s links to a heading of %s", name, to.file)
			}
		}
	}
}

func TestEveryPageCanBeReachedFromTheREADME(t *testing.T) {
	pages := files(t, ".md")
	reached := []string{"README.md"}
	for i := 0; i < len(reached); i++ {
		for _, to := range targets(reached[i], pages[reached[i]]) {
			if !slices.Contains(reached, to.file) {
				reached = append(reached, to.file)
			}
		}
	}
	for name := range pages {
		assert.True(t, !strings.HasPrefix(name, "docs/") || slices.Contains(reached, name), "no link leads to %s", name)
	}
}

func TestEveryCitedTestExistsWhereItsLinkSays(t *testing.T) {
	homes := map[string][]string{}
	for file, source := range files(t, "_test.go") {
		for _, match := range declared.FindAllStringSubmatch(source, -1) {
			homes[match[1]] = append(homes[match[1]], file, path.Dir(file))
		}
	}
	for name, page := range files(t, ".md") {
		for _, test := range cited.FindAllString(page, -1) {
			assert.NotEmpty(t, homes[test], "%s cites %s, which does not exist", name, test)
		}
		for _, to := range targets(name, page) {
			if test := cited.FindString(to.text); homes[test] != nil {
				assert.Contains(t, homes[test], to.file, "%s links to %s", name, test)
			}
		}
	}
}
