package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/stack"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

func findTool(program string) (tools.Tool, error) {
	tool, ok := tools.ByProgram[program]
	if !ok {
		return tool, fmt.Errorf("there is no pinned tool %q, only %v", program, slices.Sorted(maps.Keys(tools.ByProgram)))
	}
	return tool, nil
}

func fetchCommand() *cobra.Command {
	return &cobra.Command{
		Use: "fetch [TOOL...]", Short: "Install what the sandbox needs, and the named tools, without starting anything",
		RunE: func(cmd *cobra.Command, programs []string) error {
			needed := stack.Options{Kubernetes: true}.Tools()
			for _, program := range programs {
				tool, err := findTool(program)
				if err != nil {
					return err
				}
				needed = append(needed, tool)
			}
			return stack.Fetch(cmd.Context(), needed...)
		},
	}
}

func toolCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "tool NAME [ARG...]", Short: "Run a pinned tool, such as golangci-lint, installing it first", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			tool, err := findTool(args[0])
			if err != nil {
				return err
			}
			program, err := tool.Program(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return syscall.Exec(program, append([]string{program}, args[1:]...), os.Environ())
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func imageCommand() *cobra.Command {
	return &cobra.Command{
		Use: "image TAG ARCHIVE", Short: "Pack the programs in bin/ into Waybill's image, with no daemon", Args: cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			root, err := sandbox.RepoRoot()
			if err != nil {
				return err
			}
			return image.Waybill(filepath.Join(root, "bin"), args[0]).Write(args[1])
		},
	}
}
