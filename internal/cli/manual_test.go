package cli

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var yamlBlock = regexp.MustCompile("(?ms)^ *```yaml\n(.*?)^ *```")

func TestEveryManifestInTheManualIsValid(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	checked := 0
	for _, page := range append(pages, "../../README.md") {
		for _, block := range yamlBlock.FindAllStringSubmatch(readFile(t, page), -1) {
			if strings.Contains(block[1], "apiVersion: waybill") {
				r := planOf(t, block[1])
				assert.Zero(t, r.code, "%s: %s%s", page, r.out, r.err)
				checked++
			}
		}
	}
	assert.NotZero(t, checked)
}
