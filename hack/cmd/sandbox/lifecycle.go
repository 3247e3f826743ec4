package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/waybill-operator/waybill/hack/sandbox/stack"
)

const rootlessNotice = `Not running as root, so there is no kubelet. The API server and the brokers listen on loopback,
and each pod's program runs as a host process from the config that the operator rendered.`

func optionFlags(cmd *cobra.Command) *stack.Options {
	var options stack.Options
	cmd.Flags().IntVar(&options.Nodes, "nodes", 3, "nodes of each broker: 1 or 3")
	cmd.Flags().BoolVar(&options.FullSpeed, "full-speed", false, "tune the servers for benchmarks instead of a small footprint")
	cmd.Flags().BoolVar(&options.Kubernetes, "kubernetes", true, "start Kubernetes too")
	return &options
}

func up(ctx context.Context, box *stack.Sandbox, options stack.Options, detach bool) error {
	if os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, rootlessNotice)
	}
	return box.Up(ctx, options, detach, os.Stderr)
}

func upCommand(box *stack.Sandbox) *cobra.Command {
	cmd := &cobra.Command{Use: "up", Short: "Start the sandbox and leave it running", Args: cobra.NoArgs}
	options := optionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		err := up(ctx, box, *options, true)
		if !errors.Is(err, stack.ErrRunning) {
			return err
		}
		status, err := box.Status(ctx)
		if err != nil {
			return err
		}
		if status.Options.Nodes != options.Nodes || status.Options.FullSpeed != options.FullSpeed {
			return fmt.Errorf("%w, with --nodes=%d --full-speed=%t; stop it first with `make sandbox-down`",
				stack.ErrRunning, status.Options.Nodes, status.Options.FullSpeed)
		}
		fmt.Fprintln(os.Stderr, stack.ErrRunning)
		if options.Kubernetes {
			return box.StartKubernetes(ctx)
		}
		return nil
	}
	return cmd
}

func installCommand(box *stack.Sandbox) *cobra.Command {
	return &cobra.Command{
		Use: "install", Short: "Install the chart with the programs in bin/, and set up the namespace " + stack.DemoNamespace, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := box.Enter(cmd.Context()); err != nil {
				return err
			}
			if err := box.Install(cmd.Context(), os.Stderr); err != nil {
				return err
			}
			fmt.Fprintf(os.Stderr, "Waybill is installed. Try: bin/sandbox exec -- kubectl -n %s get waybill\n", stack.DemoNamespace)
			return nil
		},
	}
}

func loadCommand(box *stack.Sandbox) *cobra.Command {
	return &cobra.Command{
		Use: "load ARCHIVE", Short: "Give the cluster the image in an archive, as a registry would", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return box.Import(cmd.Context(), args[0]) },
	}
}

func downCommand(box *stack.Sandbox) *cobra.Command {
	return &cobra.Command{
		Use: "down", Short: "Stop the sandbox and remove its data", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return box.Down(cmd.Context()) },
	}
}

func statusCommand(box *stack.Sandbox) *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "List the sandbox's servers", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := box.Status(cmd.Context())
			if err != nil {
				return err
			}
			for _, server := range status.Servers {
				state := "down"
				if server.Running {
					state = "running"
				}
				fmt.Printf("%-12s%s\n", server.Name, state)
			}
			fmt.Println("Data and logs are under", box.Dir)
			return nil
		},
	}
}

func serverCommand(box *stack.Sandbox) *cobra.Command {
	return &cobra.Command{
		Use: "server kill|stop|freeze|thaw|restart NAME", Short: "Act on one server, such as kafka-2", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return box.Do(cmd.Context(), stack.Action(args[0]), args[1])
		},
	}
}

func serveCommand(box *stack.Sandbox) *cobra.Command {
	return &cobra.Command{
		Use: "serve OPTIONS", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return box.Serve(cmd.Context(), args[0]) },
	}
}

func execCommand(box *stack.Sandbox) *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec -- COMMAND", Short: "Run a command where the sandbox can be reached", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := box.Enter(cmd.Context()); err != nil {
				return err
			}
			program, err := exec.LookPath(args[0])
			if err != nil {
				return err
			}
			return syscall.Exec(program, args, os.Environ())
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func runCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "run -- COMMAND", Short: "Run a command in a new sandbox that ends with it", Args: cobra.MinimumNArgs(1)}
	cmd.Flags().SetInterspersed(false)
	options := optionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		dir, err := os.MkdirTemp("", "waybill-sandbox")
		if err != nil {
			return err
		}
		box := &stack.Sandbox{Dir: dir}
		// A sandbox that fails to start keeps its logs.
		if err = up(ctx, box, *options, false); err != nil && ctx.Err() == nil {
			return err
		}
		if err == nil {
			err = runInside(ctx, box, args)
		}
		if downErr := box.Down(context.WithoutCancel(ctx)); downErr != nil {
			return errors.Join(err, downErr)
		}
		return errors.Join(err, os.RemoveAll(dir))
	}
	return cmd
}

func runInside(ctx context.Context, box *stack.Sandbox, args []string) error {
	if err := box.Enter(ctx); err != nil {
		return err
	}
	child := exec.CommandContext(ctx, args[0], args[1:]...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	child.WaitDelay = 10 * time.Second
	if err := child.Run(); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	return nil
}
