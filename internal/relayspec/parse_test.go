package relayspec_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

const minimal = `version: 1
owner: orders
connection:
  rabbitmq: {url: "amqp://localhost"}
rabbitmq: {exchange: orders}
postgres:
  uri: postgresql://app:hunter2@localhost/shop
`

func TestConfigGetsItsDefaultsHoweverItIsSaved(t *testing.T) {
	want, err := relayspec.Parse([]byte(minimal))
	require.NoError(t, err)
	assert.Equal(t, relayspec.Postgres{URI: "postgresql://app:hunter2@localhost/shop", Table: "outbox", Mode: relayspec.ModePoll,
		Format: relayspec.FormatWaybill, Completion: relayspec.Completion{Type: relayspec.CompletionDelete}}, want.Postgres)
	assert.Equal(t, relayspec.Duration(5*time.Second), want.RetryParked)

	asJSON, err := json.MarshalIndent(want, "", "\t")
	require.NoError(t, err)
	for _, file := range []string{"\uFEFF" + strings.ReplaceAll(minimal, "\n", "\r\n"), "---\n" + strings.TrimSpace(minimal), string(asJSON)} {
		got, err := relayspec.Parse([]byte(file))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestBadConfigNamesItsFault(t *testing.T) {
	for file, want := range map[string]string{
		"":                       "version: 1",
		"hunter2":                "must be a YAML or JSON object",
		"version: [":             "not valid YAML",
		"version: 2\nnovel: yes": "upgrade the relay",
		strings.Replace(minimal, "owner: orders\n", "", 1): "owner is required",
		minimal + "owner: again":                           "already defined",
		minimal + "  tabel: x":                             `unknown field "tabel"`,
		minimal + "  table: a.b.c":                         "not a table name",
		minimal + "  table: " + strings.Repeat("t", 64):    "63 bytes",
		minimal + "  mode: poll":                           "must be one of [Poll WAL]",
		minimal + "  secretDir: /x":                        "exactly one of uri and secretDir",
		minimal + "  completion: {type: Keep}":             "needs mode WAL",
		minimal + "  completion: {type: Mark}":             "completion.column",
		minimal + "  completion: {cleanupAfter: 1d}":       "needs type Mark",
		minimal + "  columns: {topicTemplate: 'a.${b}'}":   "with no $",
		minimal + "  columns: {topicTemplate: 'a.{b'}":     "stray brace",
		minimal + "retryParked: 1.5s":                      "no duration",
		minimal + "kafka: {compression: LZ4}":              "not to Kafka",
		minimal + "task: {id: x, action: Discard}":         "before is required",
	} {
		_, err := relayspec.Parse([]byte(file))
		require.ErrorContains(t, err, want, file)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTableNamesAreReadAsInSQL(t *testing.T) {
	for name, want := range map[string][2]string{
		"Outbox": {"", "outbox"}, "Shop.ÄB": {"shop", "Äb"}, `"a.b"."C""d"`: {"a.b", `C"d`},
	} {
		schema, table, err := relayspec.ParseTable(name)
		require.NoError(t, err)
		assert.Equal(t, want, [2]string{schema, table})
	}
}

func TestDestinationsAllowOnlyWhatIsListed(t *testing.T) {
	assert.True(t, (*relayspec.Destinations)(nil).Allows("any"))
	assert.False(t, (&relayspec.Destinations{}).Allows("any"))
	listed := &relayspec.Destinations{Prefixes: []string{"shop."}, Names: []string{"paid"}}
	for topic, want := range map[string]bool{"shop.a": true, "paid": true, "shopXa": false, "paid.a": false} {
		assert.Equal(t, want, listed.Allows(topic), topic)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(minimal + "  columns: {topicTemplate: 'a.{b}'}\n  completion: {column: sent, cleanupAfter: 7d}\nroutes: {held: ['#']}")
	f.Fuzz(func(t *testing.T, file string) {
		if config, err := relayspec.Parse([]byte(file)); err == nil {
			require.NoError(t, config.WithDefaults().Validate())
		}
	})
}

func FuzzNamesSurviveParsing(f *testing.F) {
	for _, seed := range []string{`a"b`, "a.{b}{c}d", "{", "}{"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, table, err := relayspec.ParseTable(`"` + strings.ReplaceAll(text, `"`, `""`) + `"`); err == nil {
			require.Equal(t, text, table)
		}
		if parts, err := relayspec.ParseTemplate(text); err == nil {
			var again strings.Builder
			for _, part := range parts {
				again.WriteString(part.Text)
				if part.Column != "" {
					again.WriteString("{" + part.Column + "}")
				}
			}
			require.Equal(t, text, again.String())
		}
	})
}

func FuzzHeldRoutesMatchLikeBindingKeys(f *testing.F) {
	for _, pattern := range []string{"#", "*", "a.#.b", "#.a.*", "a.*.#", "#.#.b", "a"} {
		for _, topic := range []string{"a", "a.b", "a.a.b.b", "b.a.b", "a..b", "ab"} {
			f.Add(pattern, topic)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, topic string) {
		if pattern == "" || topic == "" || len(pattern) > 255 || strings.ToValidUTF8(pattern+" "+topic, "") != pattern+" "+topic {
			return
		}
		expression := "^"
		for word := range strings.SplitSeq(pattern, ".") {
			switch word {
			case "#":
				expression += `(\.[^.]*)*`
			case "*":
				expression += `\.[^.]*`
			default:
				expression += regexp.QuoteMeta("." + word)
			}
		}
		require.Equal(t, regexp.MustCompile(expression+"$").MatchString("."+topic), (&relayspec.Routes{Held: []string{pattern}}).Holds(topic))
	})
}
