// Package cli is the kubectl plugin. Each command collects from the Kubernetes API or from files,
// builds a model without I/O, and renders that to the streams it was given.
package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// The exit codes beside zero.
const (
	// exitNo means that the command did its work and the answer is no.
	exitNo = 1
	// exitError means that it could not do its work.
	exitError = 2
)

// errNo ends a command with exitNo. The command has printed why.
var errNo = errors.New("no")

// app is what all commands share.
type app struct {
	genericiooptions.IOStreams
	kube *genericclioptions.ConfigFlags
}

// Run carries out a command line and returns its exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	a := &app{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true)}
	a.kube.CacheDir = nil // nothing is discovered, so nothing is cached
	// Given as the flag's value, the default timeout would keep client-go from finding a pod's own cluster.
	a.kube.Timeout = new("")
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...))
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errNo):
		return exitNo
	default:
		a.printErrors(err)
		return exitError
	}
}

func (a *app) rootCommand() *cobra.Command {
	root := group("kubectl-waybill", "Audit and operate Waybill's message flows",
		a.auditCommand(), a.graphCommand(), a.planCommand(),
		a.lettersCommand(deadLetters), a.lettersCommand(parkedRows),
		a.approveCommand(), a.acknowledgeCommand(), a.suspendCommand(true), a.suspendCommand(false),
		group("import", "Turn another tool's configuration into Waybill's", a.importDebeziumCommand()))
	root.Long = root.Short + ".\n\nIt works through the Kubernetes API with your own rights, and needs no route to the brokers.\n" +
		"Exit code 1 means that the answer is no, and 2 that the command could not do its work."
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl waybill"}
	root.SilenceErrors, root.SilenceUsage = true, true
	root.CompletionOptions.DisableDefaultCmd = true // kubectl's own completion calls the plugin
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	a.kube.AddFlags(root.PersistentFlags())
	root.PersistentFlags().Lookup("request-timeout").Usage = fmt.Sprintf("how long to wait for each request, such as 30s; 0 is no limit (default %s)", delivery.FormatDuration(defaultRequestTimeout))
	// The rest of kubectl's flags work too, and would fill each help page.
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains([]string{"namespace", "context", "kubeconfig", "as", "request-timeout"}, flag.Name)
	})
	_ = root.RegisterFlagCompletionFunc("context", a.completeContexts)
	_ = root.RegisterFlagCompletionFunc("namespace", a.completeNamespaces)
	return root
}

// group is a command that only holds others. Cobra by itself exits 0 on an unknown one below the root.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
			}
			return fmt.Errorf("unknown command %q: see %s --help", args[0], cmd.CommandPath())
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

// arguments accepts from least to most arguments, and otherwise shows the command's form.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most || slices.Contains(args, "") {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
