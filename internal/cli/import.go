package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/manifest"
)

func (a *app) importDebeziumCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "debezium FILE", Short: "Turn a Debezium outbox connector into an OutboxRelay",
		Long: "Turn a Debezium outbox connector into an OutboxRelay.\n\nFILE is a connector's JSON or a Strimzi KafkaConnector, or - for standard input. Each option that\n" +
			"is not carried over is named on standard error. If one would change the messages, nothing is\nprinted and the exit code is 1. No credential is ever copied.",
		Example: "  kubectl waybill import debezium connector.json > relay.yaml", Args: arguments(1, 1),
	}
	var options importOptions
	flags := cmd.Flags()
	flags.StringVar(&options.connection, "connection", "kafka", "the BrokerConnection to publish through")
	flags.StringVar(&options.secret, "secret", "", "the Secret with the database's URI (default NAME-postgres)")
	flags.StringVar(&options.name, "name", "", "the relay's name (default the connector's)")
	flags.StringVar(&options.table, "table", "", "the outbox table, if table.include.list does not name exactly one")
	encodings := []string{"String", "JSON", "JSONWithSchema"}
	options.keyEncoding = choiceFlag(cmd, "key-encoding", "", "", "the Connect worker's key converter, if the connector names none", encodings...)
	options.valueEncoding = choiceFlag(cmd, "value-encoding", "", "", "the same for values", encodings...)
	force := flags.Bool("allow-differences", false, "print the relay even if its messages would differ from the connector's")
	format := choiceFlag(cmd, "output", "o", "yaml", "output format", "yaml", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		documents, err := a.read(args[0])
		if err != nil {
			return err
		}
		c, err := findConnector(args[0], documents)
		if err != nil {
			return err
		}
		options.namespace = *a.kube.Namespace
		relay, err := c.convert(options)
		if err != nil {
			return err
		}
		object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(relay)
		if err != nil {
			return err
		}
		delete(object, "status")
		for _, fault := range manifest.Generated(object).Admit(cmd.Context(), "default", &v1alpha1.OutboxRelay{}) {
			err = errors.Join(err, fmt.Errorf("the relay would be refused: %s", fault.Message))
		}
		if err != nil {
			return err
		}
		for _, line := range c.remarks() {
			a.notef("%s", line)
		}
		if len(c.differences) > 0 && !*force {
			a.notef("No relay was printed, as its messages would differ. If consumers can take that, add --allow-differences.")
			return errNo
		}
		source := relay.Spec.Source.Postgres
		a.notef("Next: put the database's URI in Secret %s, under the key uri. Stop the connector and keep its slot, then apply the relay.", source.SecretRef.Name)
		return writeData(a.Out, *format, object)
	}
	return cmd
}

// findConnector takes the REST API's {name, config}, a bare config, or a KafkaConnector. Other
// documents, such as its KafkaConnect, are passed over.
func findConnector(file string, documents []manifest.Document) (*connector, error) {
	var found []*connector
	for _, d := range documents {
		c := &connector{document: d, namePath: "name", config: map[string]string{}, read: map[string]bool{}}
		config, _ := d.Object["config"].(map[string]any)
		switch spec, _ := d.Object["spec"].(map[string]any); {
		case d.Text("kind") == "KafkaConnector":
			config, _ = spec["config"].(map[string]any)
			c.name, c.namespace = d.Text("metadata", "name"), d.Text("metadata", "namespace")
			c.namePath, c.path, c.config["connector.class"] = "metadata.name", "spec.config.", d.Text("spec", "class")
		case config != nil:
			c.name, c.path = d.Text("name"), "config."
		case d.Text("connector.class") != "":
			c.name, config = d.Text("name"), d.Object
		default:
			continue
		}
		for key, value := range config {
			switch value.(type) {
			case nil:
			case map[string]any, []any:
				return nil, d.Faultf(c.path+key, "%s must be one value: write nested options with dots, and lists with commas", key)
			default:
				c.config[key] = strings.TrimSpace(fmt.Sprint(value))
			}
		}
		found = append(found, c)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds no connector: give the JSON of GET /connectors/NAME, its config alone, or a Strimzi KafkaConnector", file)
	}
	if len(found) > 1 {
		return nil, found[1].document.Faultf("", "this is a second connector: import one at a time")
	}
	return found[0], nil
}
