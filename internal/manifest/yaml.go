package manifest

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxPasted bounds the search for the cause of a syntax error.
const maxPasted = 16

func parseYAML(text []byte) (nodes []*yaml.Node, _ *Fault) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nil, withLikelyCause(syntaxFault(err), text)
		}
		nodes = append(nodes, document.Content...)
	}
}

var yamlLine = regexp.MustCompile(`line (\d+): (.*)`)

func syntaxFault(err error) *Fault {
	fault := &Fault{Message: strings.TrimPrefix(err.Error(), "yaml: ")}
	if match := yamlLine.FindStringSubmatch(fault.Message); match != nil {
		fault.Line, _ = strconv.Atoi(match[1])
		fault.Message = match[2]
	}
	switch {
	case strings.Contains(fault.Message, depthExceeded):
		return &Fault{Line: fault.Line, Message: tooDeep}
	case strings.Contains(fault.Message, "excessive aliasing"):
		fault.Message = "its aliases expand to far more than the file holds: write the values out"
	case strings.Contains(fault.Message, "unknown anchor"):
		fault.Message = "a value starts with * and names no anchor: put it in quotes"
	case strings.Contains(fault.Message, "cannot decode"), strings.Contains(fault.Message, "map key"):
		fault.Message = "a value starts with ! or a key is no plain text: put it in quotes"
	case strings.Contains(fault.Message, "cannot start any token"):
		fault.Line = max(fault.Line, 1) // the parser names no line for the first
		fault.Message += ": indent with spaces and not tabs, and quote a value that starts with @, % or `"
	}
	fault.Message = "not valid YAML: " + fault.Message
	return fault
}

// pasted are things that come along from a web page or another language, and that the parser only trips over later.
var pasted = []struct{ pattern, cause string }{
	{"(?m)^```", "remove the Markdown fence"},
	{`(?m)^ *//`, "remove the // comment"},
	{`(?m)(:|^ *-?)\x{a0}`, "replace the no-break space with a plain one"},
	{`(?m)^ *\t+ *[^\s#]`, "indent with spaces, not tabs"},
}

func withLikelyCause(fault *Fault, text []byte) *Fault {
	for _, p := range pasted {
		for _, at := range regexp.MustCompile(p.pattern).FindAllIndex(text, maxPasted) {
			if line := lineAt(text, at[0]); fault.Line-2 <= line && line <= fault.Line+2 {
				return &Fault{Line: line, Message: "not valid YAML or JSON: " + p.cause}
			}
		}
	}
	return fault
}
