package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// formatVersion is that of the JSON and YAML which commands print.
const formatVersion = 1

// choice is the value of a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(value string) error {
	i := slices.IndexFunc(c.allowed, func(word string) bool { return strings.EqualFold(word, value) })
	if i < 0 {
		return fmt.Errorf("use one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = c.allowed[i]
	return nil
}

func choiceFlag(cmd *cobra.Command, name, short, initial, usage string, allowed ...string) *string {
	c := &choice{initial, allowed}
	cmd.Flags().VarP(c, name, short, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
	return &c.value
}

// outputFlag takes the given formats, of which the first is the default, and json and yaml.
func outputFlag(cmd *cobra.Command, formats ...string) *string {
	return choiceFlag(cmd, "output", "o", formats[0], "output format", append(formats, "json", "yaml")...)
}

func isData(format string) bool { return format == "json" || format == "yaml" }

func writeData(out io.Writer, format string, model any) error {
	if format == "json" {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(model)
	}
	text, err := yaml.Marshal(model)
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}
