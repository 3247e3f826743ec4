package cli

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"

	"github.com/spf13/cobra"
)

func (a *app) auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "audit [NAME]", Short: "Show whether each guarantee holds, hop by hop",
		Long:    "Show whether each guarantee holds, hop by hop.\n\nIt exits 1 if a policy or relay is Broken or Unknown, or its audit is stale; and with --strict\nalso if one is AtRisk.",
		Example: "  kubectl waybill audit payments\n  kubectl waybill audit -A --strict\n  kubectl waybill audit -A -o html > audit.html",
		Args:    arguments(0, 1), ValidArgsFunction: a.completeNames(policyKind, relayKind),
	}
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "audit every namespace")
	strict := cmd.Flags().Bool("strict", false, "fail on AtRisk too")
	format := outputFlag(cmd, "text", "html")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := a.collect(cmd.Context(), args, *all, *format == "html")
		if err != nil {
			return err
		}
		report := auditOf(s, *strict)
		switch *format {
		case "text":
			err = writeAudit(a.Out, report)
		case "html":
			err = writeAuditHTML(a.Out, report, graphOf(s))
		default:
			err = writeData(a.Out, *format, report)
		}
		switch {
		case err != nil:
			return err
		case s.unread != nil:
			return s.unread
		case !report.Passed:
			return errNo
		}
		return nil
	}
	return cmd
}

func writeAudit(out io.Writer, report *audit) error {
	const stateWidth = len("Verified")
	p, tone := newPage(out), red
	if report.Passed {
		tone = green
	}
	p.linef("%s  %s", p.paint(tone, report.Verdict()), report.Tally())
	for _, v := range report.Resources {
		p.linef("")
		p.linef("%s  %s", p.state(v.State, 0), p.paint(bold, v.Kind+" "+v.Namespace+"/"+v.Name))
		if v.Stale != "" {
			p.linef("  %s %s. It said:", p.paint(magenta, "Stale:"), v.Stale)
		}
		p.linef("  %s", v.Summary)
		if facts := v.Facts(); facts != "" {
			p.linef("  %s", p.paint(faint, facts))
		}
		width := len("DeadLetter")
		for _, hop := range v.Hops {
			width = max(width, len(hop.Name))
		}
		for _, hop := range v.Hops {
			p.linef("    %s  %s  %s", fmt.Sprintf("%-*s", width, hop.Name), p.state(v.Shown(hop.State), stateWidth), hop.Summary)
		}
		for _, incident := range v.Incidents {
			p.linef("  %s %s", p.paint(red, "Incident:"), describeIncident(incident))
		}
		for _, change := range v.PendingChanges {
			p.linef("  %s %s", p.paint(yellow, "Pending:"), change)
		}
		for _, warning := range v.Warnings {
			p.linef("  %s %s", p.paint(yellow, "Warning:"), warning)
		}
	}
	return p.flush()
}

//go:embed audit.html
var auditHTML string

func writeAuditHTML(out io.Writer, report *audit, flows *graph) error {
	page, err := template.New("audit").Funcs(template.FuncMap{"plain": plain, "stamp": stamp, "incident": describeIncident}).Parse(auditHTML)
	if err != nil {
		return err
	}
	p := newPage(out)
	if err := page.Execute(p.out, map[string]any{"Audit": report, "Flows": flows.trees()}); err != nil {
		return err
	}
	return p.flush()
}
