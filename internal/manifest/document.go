package manifest

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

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

// Generated is an object that comes from no file, as a document to validate.
func Generated(object map[string]any) Document { return Document{Object: object, node: &yaml.Node{}} }
