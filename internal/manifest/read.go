// Package manifest reads YAML and JSON files as kubectl does, remembers the line of every field,
// and validates Waybill's resources with the API server's own code.
package manifest

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/json"
	kubeyaml "sigs.k8s.io/yaml"
)

// MaxFileBytes is the size of the largest file that is read.
const MaxFileBytes = 32 << 20

// Both parsers stop at this depth, and say so in these words.
const (
	depthExceeded = "exceeded max depth"
	tooDeep       = "lists and objects are nested more than 10,000 deep, which no resource is: check what wrote the file"
)

// Read returns the objects of a file, with the items of each List in its place. Its error is a
// *Fault, which quotes no value, as a file can hold passwords.
func Read(file string, r io.Reader) ([]Document, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxFileBytes+1))
	switch {
	case err != nil:
		return nil, &Fault{File: file, Message: err.Error()}
	case len(text) > MaxFileBytes:
		return nil, &Fault{File: file, Message: fmt.Sprintf("the file is larger than %d MiB: split it", MaxFileBytes>>20)}
	}
	for at := 0; at < len(text); {
		character, size := utf8.DecodeRune(text[at:])
		if character == 0 || character == utf8.RuneError && size == 1 {
			return nil, &Fault{File: file, Line: lineAt(text, at), Message: "this is not UTF-8 text: save the file as UTF-8"}
		}
		at += size
	}
	nodes, fault := parse(text)
	if fault != nil {
		fault.File = file
		return nil, fault
	}
	var documents []Document
	for _, node := range nodes {
		value, fault := valueOf(node)
		if fault != nil {
			fault.File = file
			return nil, fault
		}
		if documents, err = appendObjects(documents, file, node, value); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

func lineAt(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }

// parse takes what starts like JSON for JSON first, as kubectl does: YAML lacks some of its escapes.
func parse(text []byte) ([]*yaml.Node, *Fault) {
	if start := bytes.TrimSpace(text); !bytes.HasPrefix(start, []byte("{")) && !bytes.HasPrefix(start, []byte("[")) {
		return parseYAML(text)
	}
	nodes, fault := parseJSON(text)
	if fault != nil {
		if flowStyle, notYAML := parseYAML(text); notYAML == nil {
			return flowStyle, nil
		}
	}
	return nodes, fault
}

// valueOf goes through kubectl's converter, for which an unquoted "no" is a boolean. That also
// refuses aliases that grow without bound.
func valueOf(node *yaml.Node) (value any, _ *Fault) {
	if fault := prepare(node); fault != nil {
		return nil, fault
	}
	text, err := yaml.Marshal(node)
	if err == nil {
		text, err = kubeyaml.YAMLToJSON(text)
	}
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	if err != nil {
		return nil, &Fault{Line: node.Line, Message: "in the document that starts here: " + syntaxFault(err).Message}
	}
	return value, nil
}

// prepare makes a node safe to write out again, and refuses a key that would silently replace another.
func prepare(node *yaml.Node) *Fault {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	// The encoder writes an empty value in flow style as an empty string.
	if node.Kind == yaml.ScalarNode && node.Tag == "!!null" {
		node.Value = "null"
	}
	lines := map[string]int{}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			if child.Kind == yaml.MappingNode {
				return &Fault{Line: child.Line, Message: "a value starts with {{: put it in quotes, or render the template first"}
			}
			if first, repeated := lines[child.Value]; repeated {
				return &Fault{Line: child.Line, Message: fmt.Sprintf("the key %q is also at line %d: remove one, or put --- between two resources", child.Value, first)}
			}
			lines[child.Value] = child.Line
		}
		if fault := prepare(child); fault != nil {
			return fault
		}
	}
	return nil
}

func appendObjects(documents []Document, file string, node *yaml.Node, value any) (_ []Document, err error) {
	if value == nil {
		return documents, nil
	}
	object, isObject := value.(map[string]any)
	if !isObject {
		return nil, &Fault{File: file, Line: node.Line, Message: "expected an object in YAML or JSON, with keys and values; separate several with ---, or put them in a List"}
	}
	d := Document{File: file, Object: object, node: node}
	items, hasItems := object["items"].([]any)
	if !hasItems || !strings.HasSuffix(d.Text("kind"), "List") {
		return append(documents, d), nil
	}
	_, list, _ := step(node, "items")
	for i, item := range items {
		at := node
		if list != nil && i < len(list.Content) {
			at = list.Content[i]
		}
		if documents, err = appendObjects(documents, file, at, item); err != nil {
			return nil, err
		}
	}
	return documents, nil
}
