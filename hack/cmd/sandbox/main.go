// Command sandbox runs real Kubernetes, Kafka, RabbitMQ and PostgreSQL for development and tests.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waybill-operator/waybill/hack/sandbox/stack"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err == nil {
		return
	}
	if interrupted {
		fmt.Fprintln(os.Stderr, "sandbox: interrupted")
		os.Exit(130)
	}
	fmt.Fprintln(os.Stderr, "sandbox:", err)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(max(1, exit.ExitCode()))
	}
	os.Exit(1)
}

func run(ctx context.Context) error {
	// Pods run this program as their pause container, where there is no home folder to find a sandbox in.
	if len(os.Args) == 2 && os.Args[1] == "pause" {
		<-ctx.Done()
		return nil
	}
	box, err := stack.FromEnv()
	if err != nil {
		return err
	}
	root := &cobra.Command{
		Use:   "sandbox",
		Short: "Run real Kubernetes, Kafka, RabbitMQ and PostgreSQL on this machine",
		Long: "Run real Kubernetes, Kafka, RabbitMQ and PostgreSQL on this machine.\n\n" +
			stack.DirEnv + " chooses a sandbox by its folder. " + tools.CacheEnv + " moves the tool cache.",
		SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(
		upCommand(box), downCommand(box), statusCommand(box), execCommand(box), runCommand(), serverCommand(box), serveCommand(box),
		installCommand(box), loadCommand(box), fetchCommand(), toolCommand(), imageCommand(),
	)
	return root.ExecuteContext(ctx)
}
