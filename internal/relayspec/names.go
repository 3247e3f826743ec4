package relayspec

import (
	"fmt"
	"regexp"
	"strings"
)

// MaxIdentifier is the length in bytes past which PostgreSQL cuts a name short.
const MaxIdentifier = 63

const identifier = `("(?:[^"\x00]|"")+"|[\pL_][\pL\pN_$]*)`

var tableName = regexp.MustCompile(`^(?:` + identifier + `\.)?` + identifier + `$`)

// ParseTable splits a table name as SQL would. The schema may be empty.
func ParseTable(name string) (schema, table string, err error) {
	parts := tableName.FindStringSubmatch(name)
	if parts == nil {
		return "", "", fmt.Errorf(`%q is not a table name: write name or schema.name, with double quotes around a part that has other characters than letters, digits and _`, name)
	}
	schema, table = unquote(parts[1]), unquote(parts[2])
	if len(schema) > MaxIdentifier || len(table) > MaxIdentifier {
		return "", "", fmt.Errorf("%q has a part longer than PostgreSQL's %d bytes", name, MaxIdentifier)
	}
	return schema, table, nil
}

func unquote(part string) string {
	if strings.HasPrefix(part, `"`) {
		return strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
	}
	// In UTF-8, PostgreSQL folds only ASCII letters.
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, part)
}

// TemplatePart is literal text, or else a column.
type TemplatePart struct {
	Text   string
	Column string
}

// ParseTemplate splits a Columns.TopicTemplate.
func ParseTemplate(template string) ([]TemplatePart, error) {
	var parts []TemplatePart
	for rest := template; rest != ""; {
		text, after, opened := strings.Cut(rest, "{")
		column, after, closed := strings.Cut(after, "}")
		if strings.Contains(text, "}") || opened && (!closed || column == "" || strings.Contains(column, "{")) {
			return nil, fmt.Errorf("%q has a stray brace: write a column as {name}", template)
		}
		if opened && strings.HasSuffix(text, "$") {
			return nil, fmt.Errorf("%q uses ${...}: write a column as {name}, with no $", template)
		}
		if text != "" {
			parts = append(parts, TemplatePart{Text: text})
		}
		if opened {
			parts = append(parts, TemplatePart{Column: column})
		}
		rest = after
	}
	return parts, nil
}
