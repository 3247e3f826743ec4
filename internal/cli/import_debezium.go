package cli

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/manifest"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

const (
	postgresConnector = "io.debezium.connector.postgresql.PostgresConnector"
	eventRouter       = "io.debezium.transforms.outbox.EventRouter"
)

type importOptions struct {
	name, namespace, connection, secret, table string
	keyEncoding, valueEncoding                 *string
}

// connector is a Debezium connector on its way to being a relay. Only the values of options that
// are carried over reach the output. All others are only named, so no password can.
type connector struct {
	document        manifest.Document
	name, namespace string
	// namePath and path lead to the name and the options in the document.
	namePath, path string
	// router starts the options of the EventRouter.
	router string
	config map[string]string
	read   map[string]bool
	// differences change the messages, and notes do not change what consumers parse.
	differences, notes []string
	fault              error
}

// option reads an option, which thereby counts as dealt with.
func (c *connector) option(key, omitted string) string {
	c.read[key] = true
	value := cmp.Or(c.config[key], omitted)
	if provided.MatchString(value) {
		c.failf(key, "comes from a config provider: write its value into the file")
	}
	return value
}

var provided = regexp.MustCompile(`\$\{[^}]*:[^}]*\}`)

func (c *connector) enabled(key string, omitted bool) bool {
	value := strings.ToLower(c.option(key, fmt.Sprint(omitted)))
	if value != "true" && value != "false" {
		c.failf(key, "must be true or false")
	}
	return value == "true"
}

func (c *connector) failf(key, format string, args ...any) {
	if c.fault == nil {
		c.fault = c.document.Faultf(c.path+key, "%s %s", key, fmt.Sprintf(format, args...))
	}
}

func (c *connector) differs(key, how string) { c.differences = append(c.differences, key+": "+how) }
func (c *connector) note(key, how string)    { c.notes = append(c.notes, key+": "+how) }

func (c *connector) convert(options importOptions) (*v1alpha1.OutboxRelay, error) {
	if class := c.option("connector.class", ""); class != postgresConnector && class != "PostgresConnector" {
		c.failf("connector.class", "must be %s: a relay reads only PostgreSQL", postgresConnector)
	}
	c.findRouter()
	name := c.relayName(options.name)
	source := v1alpha1.PostgresSource{
		SecretRef: v1alpha1.SecretKeyRef{Name: cmp.Or(options.secret, name+"-postgres")},
		Table:     c.table(options.table), Mode: string(relayspec.ModeWAL), Format: string(relayspec.FormatDebezium),
		Columns: c.columns(), WAL: c.slot(),
	}
	if !provided.MatchString(c.config["database.dbname"]) {
		source.Database = v1alpha1.Identifier(c.option("database.dbname", ""))
	}
	kafka := &v1alpha1.RelayKafka{KeyEncoding: c.encoding("key", *options.keyEncoding), ValueEncoding: c.encoding("value", *options.valueEncoding)}
	c.payload(kafka)
	if codec := c.option("producer.override.compression.type", ""); codec != "" {
		kafka.Compression = cmp.Or(map[string]string{"none": "None", "snappy": "Snappy", "lz4": "LZ4", "zstd": "Zstd", "gzip": "Gzip"}[codec], codec)
	}
	c.rest()
	return &v1alpha1.OutboxRelay{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: relayKind.name},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: cmp.Or(options.namespace, c.namespace)},
		Spec:       v1alpha1.OutboxRelaySpec{Source: v1alpha1.RelaySource{Postgres: source}, ConnectionRef: v1alpha1.ConnectionRef{Name: options.connection}, Kafka: kafka},
	}, c.fault
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// relayName has no fallback, as a second relay under the same one would replace the first.
func (c *connector) relayName(given string) string {
	if c.read["name"] = true; given != "" {
		return given
	}
	own := c.option("name", c.name)
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(own), "-"), "-")
	if name == "" || strings.ContainsFunc(own, func(r rune) bool { return r < ' ' || r > '~' }) {
		c.fault = cmp.Or[error](c.fault, c.document.Faultf(c.namePath, "name is missing, or has characters that a Kubernetes name cannot: give the relay one with --name"))
	}
	return name
}

func items(list string) (items []string) {
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (c *connector) findRouter() {
	for _, alias := range items(c.option("transforms", "")) {
		prefix := "transforms." + alias + "."
		if c.option(prefix+"type", "") == eventRouter && c.router == "" {
			c.router = prefix
			continue
		}
		c.differs("transforms."+alias, "a relay applies no transform but the outbox router")
		for key := range c.config {
			c.read[key] = c.read[key] || strings.HasPrefix(key, prefix)
		}
	}
	if c.router == "" {
		c.failf("transforms", "has no %s, so this connector captures changes and relays no outbox", eventRouter)
	}
}

var literalTable = regexp.MustCompile(`^\^?([\pL_][\pL\pN_]*)(?:\\?\.|\[\.\])([\pL_][\pL\pN_]*)\$?$`)

func (c *connector) table(given string) string {
	const key = "table.include.list"
	if given != "" {
		if c.read[key] = true; len(items(c.config[key])) > 1 {
			c.differs(key, "the relay takes the slot and reads one table, so the other tables' rows would be skipped")
		}
		return given
	}
	match := literalTable.FindStringSubmatch(c.option(key, ""))
	if match == nil {
		c.failf(key, "does not name exactly one table, as schema.table: say which with --table")
		return ""
	}
	table := match[1] + "." + match[2]
	if table != strings.ToLower(table) {
		c.note(key, `Debezium ignores case, and the relay reads the name as SQL does: if the table's name has capitals, put it in double quotes`)
	}
	return table
}

func (c *connector) slot() *v1alpha1.WALSource {
	slot, publication := c.option("slot.name", "debezium"), c.option("publication.name", "dbz_publication")
	if c.option("plugin.name", "decoderbufs") != "pgoutput" {
		c.differs("plugin.name", "only a pgoutput slot can be taken over, so the relay starts its own: rows that are still in the table are sent again, and the old slot must be dropped")
		return nil
	}
	if c.enabled("slot.drop.on.stop", false) {
		c.differs("slot.drop.on.stop", "stopping the connector drops the slot, with whatever it has not sent: set it to false first")
	}
	return &v1alpha1.WALSource{Slot: slot, Publication: v1alpha1.Identifier(publication)}
}

func (c *connector) columns() *v1alpha1.Columns {
	defaults := relayspec.FormatDebezium.DefaultColumns()
	column := func(option, omitted string) v1alpha1.Identifier {
		if name := c.option(c.router+option, omitted); name != omitted {
			return v1alpha1.Identifier(name)
		}
		return ""
	}
	columns := v1alpha1.Columns{
		ID: column("table.field.event.id", defaults.ID), Key: column("table.field.event.key", defaults.Key),
		Payload: column("table.field.event.payload", defaults.Payload), CreatedAt: column("table.field.event.timestamp", ""),
		HeaderColumns: c.headerColumns(),
	}
	if columns.CreatedAt != "" {
		c.note(c.router+"table.field.event.timestamp", "the column gives a row's age, and the record's timestamp is when it is sent")
	}
	if template := c.topicTemplate(); template != defaults.TopicTemplate {
		columns.TopicTemplate = template
	}
	if columns.ID+columns.Key+columns.Payload+columns.CreatedAt == "" && columns.TopicTemplate == "" && columns.HeaderColumns == nil {
		return nil
	}
	return &columns
}

// wholeValue matches the routing expressions whose one group is the column's whole value.
var wholeValue = regexp.MustCompile(`^\^?\((?:\?<(\w+)>)?\.[*+]\)\$?$`)

func (c *connector) topicTemplate() string {
	column := "{" + c.option(c.router+"route.by.field", "aggregatetype") + "}"
	group := "routedByValue"
	if match := wholeValue.FindStringSubmatch(c.option(c.router+"route.topic.regex", "(?<routedByValue>.*)")); match != nil {
		group = match[1]
	} else {
		c.differs(c.router+"route.topic.regex", "a relay puts a column's whole value in the topic, and matches no expression")
	}
	key := c.router + "route.topic.replacement"
	parts := regexp.MustCompile(`\$\{`+group+`\}|\$[01]`).Split(c.option(key, "outbox.event.${routedByValue}"), -1)
	if strings.ContainsAny(strings.Join(parts, ""), `$\{}`) {
		c.differs(key, "it refers to something other than the column's whole value, so the relay has the default topics: edit columns.topicTemplate")
		return "outbox.event." + column
	}
	return strings.Join(parts, column)
}

func (c *connector) headerColumns() (headers []v1alpha1.HeaderColumn) {
	key := c.router + "table.fields.additional.placement"
	for _, entry := range items(c.option(key, "")) {
		parts := append(strings.Split(entry, ":"), "", "")
		switch column, placement, alias := parts[0], strings.ToLower(parts[1]), parts[2]; placement {
		case "header":
			headers = append(headers, v1alpha1.HeaderColumn{Column: v1alpha1.Identifier(column), Header: alias})
		case "envelope":
			c.differs(key, "a relay sends the payload bare, with no envelope around it and column "+column)
		case "partition":
			c.differs(key, "a relay partitions by key, and not by column "+column)
		default:
			c.failf(key, "takes column:placement or column:placement:alias, with header, envelope or partition")
		}
	}
	return headers
}

// encoding never guesses, as another key encoding moves every key to another partition.
func (c *connector) encoding(side, given string) v1alpha1.Encoding {
	key := side + ".converter"
	class := c.option(key, "")
	withSchema := c.enabled(key+".schemas.enable", true)
	var encoding relayspec.Encoding
	switch class[strings.LastIndex(class, ".")+1:] {
	case "":
		if given == "" {
			c.failf(key, "is not set, so the Connect worker's applies: look it up there, and pass --%s-encoding String, JSON or JSONWithSchema", side)
		}
		return v1alpha1.Encoding(given)
	case "StringConverter", "ByteArrayConverter", "BinaryDataConverter", "ByteBufferConverter":
		encoding = relayspec.EncodingString
	case "JsonConverter":
		if encoding = relayspec.EncodingJSON; withSchema {
			encoding = relayspec.EncodingJSONWithSchema
		}
	default:
		c.differs(key, "a relay writes only what the String, Json and binary converters do, and not Avro or Protobuf")
		return v1alpha1.Encoding(cmp.Or(given, string(relayspec.EncodingString)))
	}
	if given != "" && given != string(encoding) {
		c.failf(key, "writes %s, and --%s-encoding says %s: remove the flag", encoding, side, given)
	}
	return v1alpha1.Encoding(encoding)
}

func (c *connector) payload(kafka *v1alpha1.RelayKafka) {
	encoding := relayspec.Encoding(kafka.ValueEncoding)
	if key := c.router + "table.expand.json.payload"; c.enabled(key, false) {
		if encoding == relayspec.EncodingJSON {
			c.note(key, "the payload is sent as the JSON it is, so spaces, null members and empty arrays stay, and a NULL payload is a tombstone")
		} else {
			c.differs(key, "the payload is sent as the JSON it is, and not as a Connect struct or with an inferred schema")
		}
		encoding, kafka.ValueEncoding = relayspec.EncodingString, v1alpha1.Encoding(relayspec.EncodingString)
	}
	if key := c.router + "route.tombstone.on.empty.payload"; c.enabled(key, false) {
		if encoding == relayspec.EncodingString {
			c.note(key, "a NULL payload is a tombstone, and blank text is sent as it is")
		} else {
			c.differs(key, "a NULL payload is a tombstone only with valueEncoding String")
		}
	}
}

// changesMessages matches the other options by which a connector filters, rewrites or places records.
var changesMessages = regexp.MustCompile(`^(header\.converter$|column\.|message\.prefix\.|post\.processors$|converters$|binary\.handling\.mode$|producer\.override\.(partitioner|interceptor)\.)`)

func (c *connector) rest() {
	if c.config["exactly.once.support"] == "required" {
		c.differs("exactly.once.support", "a relay can send a row twice, with the same id")
		c.read["exactly.once.support"] = true
	}
	if key := c.router + "predicate"; c.option(key, "") != "" {
		c.note(key, "every row of the table is routed, and nothing else is sent")
	}
	for _, key := range slices.Sorted(maps.Keys(c.config)) {
		if !c.read[key] && changesMessages.MatchString(key) && !strings.HasSuffix(c.config[key], ".SimpleHeaderConverter") {
			c.read[key] = true
			c.differs(key, "a relay has nothing like it")
		}
	}
}

// remarks names every option that did not go into the relay as it was.
func (c *connector) remarks() (lines []string) {
	for _, difference := range c.differences {
		lines = append(lines, "Differs: "+difference+".")
	}
	for _, note := range c.notes {
		lines = append(lines, "Note: "+note+".")
	}
	for _, key := range slices.Sorted(maps.Keys(c.config)) {
		switch {
		case c.read[key]:
		case strings.HasPrefix(key, "database.") && !strings.HasPrefix(key, "database.server."):
			lines = append(lines, "Not carried over: "+key+" (the Secret says how to reach the database)")
		default:
			lines = append(lines, "Not carried over: "+key)
		}
	}
	return lines
}
