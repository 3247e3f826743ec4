package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/waybill-operator/waybill/internal/manifest"
)

// endless is a stream of spaces that counts what is taken from it.
type endless struct{ taken int }

func (e *endless) Read(buffer []byte) (int, error) {
	for i := range buffer {
		buffer[i] = ' '
	}
	e.taken += len(buffer)
	return len(buffer), nil
}

func TestAFileAboveTheLimitIsRefusedWithoutBeingReadToItsEnd(t *testing.T) {
	for command, code := range map[string]int{"plan -f -": exitNo, "import debezium -": exitError} {
		var in endless
		var out strings.Builder
		assert.Equal(t, code, Run(t.Context(), strings.Fields(command), genericiooptions.IOStreams{In: &in, Out: &out, ErrOut: &out}))
		assert.Contains(t, out.String(), "<stdin>: the file is larger than 32 MiB: split it")
		assert.InDelta(t, manifest.MaxFileBytes, in.taken, 1<<16)
	}
}

func TestNestingPastTheLimitIsRefusedWithItsLine(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for name, text := range map[string]string{
		"JSON":       "{\n\"a\": " + nested(10_001) + "}",
		"flow YAML":  "kind: X\na: " + nested(10_001),
		"block YAML": "a:\n  " + strings.Repeat("- ", 10_001) + "x",
	} {
		assert.Contains(t, planOf(t, text).exits(t, exitNo).out, "<stdin>:2: lists and objects are nested more than 10,000 deep", name)
	}
	planOf(t, payments+"---\n{apiVersion: v1, kind: X, a: "+nested(9_990)+"}").exits(t, 0)
}

func TestAliasesThatMultiplyAreRefused(t *testing.T) {
	text := "a0: &a0 [x]\n"
	for i := range 30 {
		text += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	assert.Contains(t, planOf(t, text).exits(t, exitNo).out, "its aliases expand to far more than the file holds")
}

func TestOnlyTheFirstFaultsOfAResourceAreListed(t *testing.T) {
	var text strings.Builder
	text.WriteString(payments)
	for i := range 5000 {
		fmt.Fprintf(&text, "  key%d: 1\n", i)
	}
	out := planOf(t, text.String()).exits(t, exitNo).out
	assert.Equal(t, 100, strings.Count(out, "unknown field"))
	assert.Contains(t, out, "<stdin>:1: the resource that starts here has 4900 more such faults")
}
