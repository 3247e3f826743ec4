// Command reference prints the API reference, from the CRD files that it is given.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

type schema struct {
	Type, Description string
	Default           any
	Enum, Required    []string
	Minimum, Maximum  *int64
	MaxLength         *int64 `yaml:"maxLength"`
	MaxItems          *int64 `yaml:"maxItems"`
	Properties        map[string]schema
	Items             *schema
}

type definition struct {
	Spec struct {
		Names struct {
			Kind       string
			ShortNames []string `yaml:"shortNames"`
		}
		Versions []struct {
			Schema struct {
				Root schema `yaml:"openAPIV3Schema"`
			}
		}
	}
}

// ofKubernetes are fields whose insides Kubernetes documents.
var ofKubernetes = []string{"affinity", "conditions", "namespaceSelector", "resources", "tolerations", "topologySpreadConstraints"}

func main() {
	fmt.Print("# API reference\n\nEvery field of `waybill.dev/v1alpha1`. `make generate` writes this page from the comments in `api/v1alpha1`.\n")
	for _, path := range os.Args[1:] {
		file, err := os.ReadFile(path)
		if err != nil {
			log.Fatal(err)
		}
		var crd definition
		if err := yaml.Unmarshal(file, &crd); err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		names, root := crd.Spec.Names, crd.Spec.Versions[0].Schema.Root
		fmt.Printf("\n## %s (`%s`)\n\n%s\n\n| Field | Type | Meaning |\n|---|---|---|\n", names.Kind, names.ShortNames[0], oneLine(root.Description))
		printFields("spec", root.Properties["spec"])
		printFields("status", root.Properties["status"])
	}
}

func printFields(path string, parent schema) {
	if parent.Items != nil {
		path, parent = path+"[]", *parent.Items
	}
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		fmt.Printf("| `%s.%s` | %s | %s |\n", path, name, typeOf(field, slices.Contains(parent.Required, name)), oneLine(field.Description))
		if !slices.Contains(ofKubernetes, name) {
			printFields(path+"."+name, field)
		}
	}
}

func typeOf(field schema, required bool) string {
	parts := []string{field.Type}
	if len(field.Enum) > 0 {
		parts[0] = "`" + strings.Join(field.Enum, "`, `") + "`"
	}
	for _, bound := range []struct {
		format string
		value  *int64
	}{{"at least %d", field.Minimum}, {"at most %d", field.Maximum}, {"up to %d characters", field.MaxLength}, {"up to %d items", field.MaxItems}} {
		if bound.value != nil {
			parts = append(parts, fmt.Sprintf(bound.format, *bound.value))
		}
	}
	if field.Default != nil {
		parts = append(parts, fmt.Sprintf("default `%v`", field.Default))
	}
	if required {
		parts = append(parts, "required")
	}
	return strings.Join(parts, "; ")
}

func oneLine(text string) string {
	return strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`).Replace(strings.Join(strings.Fields(text), " "))
}
