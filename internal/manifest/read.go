// Package manifest reads YAML and JSON files as kubectl does, remembers the line of every field,
// and validates Waybill's resources with the API server's own code.
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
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

// maxPasted bounds the search for the cause of a syntax error.
const maxPasted = 16

// Fault is something wrong at a place in a file.
type Fault struct {
	File string `json:"file"`
	// Line is zero where none can be named.
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

func (f *Fault) Error() string {
	if f.Line == 0 {
		return f.File + ": " + f.Message
	}
	return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Message)
}

// Document is one object of a file.
type Document struct {
	File   string
	Object map[string]any
	node   *yaml.Node
}

// Text is the string at the given keys, or "".
func (d Document) Text(keys ...string) string {
	var value any = d.Object
	for _, key := range keys {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	text, _ := value.(string)
	return text
}

// Faultf places a message at the line of a field such as spec.grants[0].own, or of its nearest parent.
func (d Document) Faultf(path, format string, args ...any) *Fault {
	return &Fault{File: d.File, Line: d.Line(path), Message: fmt.Sprintf(format, args...)}
}

// Line is that of a field, or of its nearest parent that the file has.
func (d Document) Line(path string) int {
	line := d.node.Line
	for node := d.node; path != ""; {
		var at *yaml.Node
		if at, node, path = step(node, strings.TrimPrefix(path, ".")); at == nil {
			break
		}
		line = at.Line
	}
	return line
}

// step follows the start of a path. A key may itself hold dots, so the longest one wins.
func step(node *yaml.Node, path string) (at, value *yaml.Node, rest string) {
	if inside, after, closed := strings.Cut(path, "]"); node.Kind == yaml.SequenceNode && closed {
		if i, err := strconv.Atoi(strings.TrimPrefix(inside, "[")); err == nil && 0 <= i && i < len(node.Content) {
			return node.Content[i], node.Content[i], after
		}
	}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		key := node.Content[i]
		for _, spelt := range []string{key.Value, "[" + key.Value + "]"} {
			after, found := strings.CutPrefix(path, spelt)
			if found && spelt != "" && (after == "" || after[0] == '.' || after[0] == '[') && (at == nil || len(after) < len(rest)) {
				at, value, rest = key, node.Content[i+1], after
			}
		}
	}
	return at, value, rest
}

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

// Generated is an object that comes from no file, as a document to validate.
func Generated(object map[string]any) Document { return Document{Object: object, node: &yaml.Node{}} }
