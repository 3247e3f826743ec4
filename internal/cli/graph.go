package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
)

func (a *app) graphCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "graph [NAME]", Short: "Draw the flows from outboxes to workloads and dead letters",
		Example: "  kubectl waybill graph -A\n  kubectl waybill graph payments -o mermaid",
		Args:    arguments(0, 1), ValidArgsFunction: a.completeNames(policyKind, relayKind),
	}
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "draw every namespace")
	format := outputFlag(cmd, "tree", "mermaid")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := a.collect(cmd.Context(), args, *all, true)
		if err != nil {
			return err
		}
		switch flows := graphOf(s); *format {
		case "tree":
			err = writeTrees(a.Out, flows)
		case "mermaid":
			err = writeMermaid(a.Out, flows)
		default:
			err = writeData(a.Out, *format, flows)
		}
		return cmp.Or(err, s.unread)
	}
	return cmd
}

func writeTrees(out io.Writer, flows *graph) error {
	p := newPage(out)
	for i, root := range flows.trees() {
		if i > 0 {
			p.linef("")
		}
		writeBranch(p, root, "", "")
	}
	return p.flush()
}

func writeBranch(p *page, b branch, lead, indent string) {
	var rest painted
	if b.Detail != "" {
		rest += " " + p.paint(faint, "("+b.Detail+")")
	}
	if b.State != "" {
		rest += "  " + p.state(b.State, 0)
	}
	if b.Repeated {
		rest += "  " + p.paint(faint, "(goes on as above)")
	}
	p.linef("%s%s %s%s", lead, b.Kind, p.paint(bold, b.Name), rest)
	for i, child := range b.Children {
		if i < len(b.Children)-1 {
			writeBranch(p, child, indent+"├── ", indent+"│   ")
		} else {
			writeBranch(p, child, indent+"└── ", indent+"    ")
		}
	}
}

const mermaidClasses = `  classDef Verified fill:#dafbe1,stroke:#116329,color:#1f2328
  classDef Declared fill:#ddf4ff,stroke:#0550ae,color:#1f2328
  classDef AtRisk fill:#fff8c5,stroke:#7d4e00,color:#1f2328
  classDef Unknown,Stale fill:#fbefff,stroke:#6639ba,color:#1f2328
  classDef Broken fill:#ffebe9,stroke:#a40e26,color:#1f2328`

func writeMermaid(out io.Writer, flows *graph) error {
	p := newPage(out)
	p.linef("flowchart LR")
	for _, n := range flows.Nodes {
		label, class := n.Kind+" "+mermaidText(n.Name), ""
		if n.Detail != "" {
			label += "<br>" + mermaidText(n.Detail)
		}
		if n.State != "" {
			label, class = label+"<br>"+string(n.State), ":::"+string(n.State)
		}
		p.linef(`  %s["%s"]%s`, n.ID, label, class)
	}
	for _, n := range flows.Nodes {
		for _, next := range n.Next {
			p.linef("  %s --> %s", n.ID, next)
		}
	}
	p.linef(mermaidClasses)
	return p.flush()
}

// mermaidText writes as entities all that Mermaid, or the Markdown and HTML in its labels, could read as syntax.
func mermaidText(text string) string {
	var label strings.Builder
	for _, r := range plain(text) {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" .,-/", r) {
			label.WriteRune(r)
		} else {
			_, _ = fmt.Fprintf(&label, "#%d;", r)
		}
	}
	return label.String()
}
