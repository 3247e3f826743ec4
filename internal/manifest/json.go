package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseJSON reads a stream of JSON values into the nodes that YAML would give.
func parseJSON(text []byte) (nodes []*yaml.Node, _ *Fault) {
	// Whole values come first: that bounds their depth, and places an error exactly.
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		err := decoder.Decode(new(json.RawMessage))
		if errors.Is(err, io.EOF) {
			break
		} else if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			fault := &Fault{Line: lineAt(text, min(int(syntax.Offset), len(text))), Message: "not valid JSON: " + err.Error()}
			if strings.Contains(fault.Message, depthExceeded) {
				fault.Message = tooDeep
			}
			return nil, fault
		} else if err != nil {
			return nil, &Fault{Line: lineAt(text, len(bytes.TrimRight(text, "\r\n"))), Message: "not valid JSON: the file ends before every bracket and quote is closed"}
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{}}
	for line, counted := 1, int64(0); ; {
		token, err := decoder.Token()
		if err != nil {
			return open[0].Content, nil // the end, as the text is known to be valid
		}
		line += bytes.Count(text[counted:decoder.InputOffset()], []byte("\n"))
		counted = decoder.InputOffset()
		node, parent := &yaml.Node{Kind: yaml.ScalarNode, Line: line, Value: fmt.Sprint(token)}, open[len(open)-1]
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind, node.Style, open = yaml.MappingNode, yaml.FlowStyle, append(open, node)
		case json.Delim('['):
			node.Kind, node.Style, open = yaml.SequenceNode, yaml.FlowStyle, append(open, node)
		case nil:
			node.Value = "null"
		}
		if _, isText := token.(string); isText {
			node.Style = yaml.DoubleQuotedStyle
		}
		parent.Content = append(parent.Content, node)
	}
}
