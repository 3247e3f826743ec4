package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/internal/manifest"
	"github.com/waybill-operator/waybill/internal/topology"
)

func (a *app) planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "plan -f FILE", Short: "Validate manifests, and show what they need of the broker, with no cluster",
		Long:    "Validate manifests with no cluster, and show the broker objects, retry timeline and broker rights\nthat they need. It exits 1 if a manifest has a fault.",
		Example: "  kubectl waybill plan -f flow.yaml\n  kustomize build . | kubectl waybill plan -f -",
		Args:    arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
	}
	paths := cmd.Flags().StringArrayP("filename", "f", nil, "a `file` or folder of manifests, or - for standard input (can repeat)")
	recursive := cmd.Flags().BoolP("recursive", "R", false, "also read the folders below a folder")
	format := outputFlag(cmd, "text")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(*paths) == 0 {
			return errors.New("name the manifests with -f FILE, or -f - for standard input")
		}
		files, err := expand(*paths, *recursive)
		if err != nil {
			return err
		}
		planner := newPlanner(a.offlineNamespace())
		for _, file := range files {
			documents, err := a.read(file)
			if fault, isFault := errors.AsType[*manifest.Fault](err); isFault {
				planner.refuse(fault)
			} else if err != nil {
				return err
			}
			for _, document := range documents {
				planner.admit(cmd.Context(), document)
			}
		}
		result := planner.finish()
		if result.Valid && len(result.Resources) == 0 {
			return fmt.Errorf("there is no Waybill resource in %s", strings.Join(*paths, ", "))
		}
		if isData(*format) {
			err = writeData(a.Out, *format, result)
		} else {
			err = writePlan(a.Out, result)
		}
		if err == nil && !result.Valid {
			return errNo
		}
		return err
	}
	return cmd
}

// offlineNamespace is the one that kubectl would apply to. It needs no kubeconfig.
func (a *app) offlineNamespace() string {
	if *a.kube.Namespace != "" {
		return *a.kube.Namespace
	}
	if namespace, _, err := a.kube.ToRawKubeConfigLoader().Namespace(); err == nil {
		return namespace
	}
	return metav1.NamespaceDefault
}

func writePlan(out io.Writer, result *plan) error {
	p := newPage(out)
	if !result.Valid {
		p.linef("%s  %s", p.paint(red, "INVALID"), counted(int64(len(result.Faults)), "fault"))
		for _, fault := range result.Faults {
			p.linef("%s", fault)
		}
		return p.flush()
	}
	skipped := ""
	if result.Skipped > 0 {
		skipped = fmt.Sprintf(", and %d of other kinds not checked", result.Skipped)
	}
	p.linef("%s  %s%s", p.paint(green, "VALID"), counted(int64(len(result.Resources)), "resource"), skipped)
	section := func(title string, rows [][]string) {
		if len(rows) > 0 {
			p.linef("  %s", p.paint(bold, title))
			p.table("    ", rows)
		}
	}
	for _, r := range result.Resources {
		p.linef("")
		p.linef("%s", p.paint(bold, r.Kind+" "+r.Namespace+"/"+r.Name))
		p.linef("  %s", r.Summary)
		section("Broker objects", objectRows(r.Objects))
		section("Retry timeline", attemptRows(r))
		var rights [][]string
		for _, right := range r.Rights {
			rights = append(rights, []string{right.Who, strings.Join(right.Allow, ", "), strings.Join(right.On, ", ")})
		}
		section("Broker rights", rights)
		for _, note := range r.Notes {
			p.linef("  %s %s", p.paint(yellow, "Note:"), note)
		}
	}
	return p.flush()
}

// objectRows gives once the settings that all objects of a kind share. It leaves to the JSON the
// bindings between a policy's own objects, and Waybill's marks.
func objectRows(objects []plannedObject) (rows [][]string) {
	shared, members := map[topology.Kind][]string{}, map[topology.Kind]int{}
	for _, o := range objects {
		if !o.Created {
			continue
		}
		settings := settingTexts(o)
		if members[o.Kind]++; members[o.Kind] == 1 {
			shared[o.Kind] = settings
		}
		shared[o.Kind] = slices.DeleteFunc(shared[o.Kind], func(setting string) bool { return !slices.Contains(settings, setting) })
	}
	internal := 0
	for i, o := range objects {
		settings, sharing := settingTexts(o), members[o.Kind] > 1 && len(shared[o.Kind]) > 0
		switch {
		case o.internal:
			internal++
			continue
		case !o.Created:
			settings = []string{"(not made by this resource)"}
		case sharing:
			settings = slices.DeleteFunc(settings, func(setting string) bool { return slices.Contains(shared[o.Kind], setting) })
		}
		rows = append(rows, []string{string(o.Kind), o.Name, strings.Join(settings, " ")})
		if sharing && (i == len(objects)-1 || objects[i+1].Kind != o.Kind) {
			rows = append(rows, []string{"", "(each " + string(o.Kind) + " made)", strings.Join(shared[o.Kind], " ")})
		}
	}
	if internal > 0 {
		rows = append(rows, []string{string(topology.Binding), "(" + strconv.Itoa(internal) + " more, between these)"})
	}
	return rows
}

func settingTexts(o plannedObject) (texts []string) {
	for _, key := range slices.Sorted(maps.Keys(o.Settings)) {
		if !strings.Contains(key, "waybill") {
			texts = append(texts, fmt.Sprintf("%s=%v", key, o.Settings[key]))
		}
	}
	return texts
}

func attemptRows(r *plannedResource) (rows [][]string) {
	for _, attempt := range r.Attempts {
		when := "at once"
		if attempt.Delay != "" {
			when = "after " + attempt.Delay + ", " + attempt.Elapsed + " in all"
		}
		rows = append(rows, []string{"attempt " + strconv.Itoa(attempt.Number), when})
	}
	if r.Then != "" {
		rows = append(rows, []string{"then", r.Then})
	}
	return rows
}
