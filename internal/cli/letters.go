package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// letterStore is a place where messages end up that need a person.
type letterStore struct {
	command, argument, noun string
	owner                   *kind
}

var (
	deadLetters = letterStore{"dlq", "POLICY", "dead letter", policyKind}
	parkedRows  = letterStore{"parked", "RELAY", "parked row", relayKind}
)

const defaultPreviewTimeout = 5 * time.Minute

// letterRequest is the flags of a list, replay or discard.
type letterRequest struct {
	store         letterStore
	spec          v1alpha1.DeadLetterReplaySpec
	before, after string
	wait, yes     bool
	timeout       time.Duration
	format        *string
}

func (a *app) lettersCommand(store letterStore) *cobra.Command {
	nouns := store.noun + "s"
	return group(store.command, "List, replay or discard "+nouns,
		a.letterAction(store, delivery.Preview, "list", "List the ids, reasons and times of "+nouns, "--after 1h"),
		a.letterAction(store, delivery.Replay, "replay", "Send "+nouns+" again, and keep a record of it", `--rate 100 --reason "The cause is fixed."`),
		a.letterAction(store, delivery.Discard, "discard", "Delete "+nouns+" for good, and keep a record of it", `--id 4711 --reason "A test order."`))
}

func (a *app) letterAction(store letterStore, action delivery.Action, verb, short, example string) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " " + store.argument, Short: short, Example: fmt.Sprintf("  kubectl waybill %s %s orders %s", store.command, verb, example),
		Args: arguments(1, 1), ValidArgsFunction: a.completeNames(store.owner),
	}
	r := &letterRequest{store: store, spec: v1alpha1.DeadLetterReplaySpec{Action: string(action)}, wait: true, format: outputFlag(cmd, "text")}
	flags := cmd.Flags()
	flags.StringVar(&r.before, "before", "", "only what failed before this `time`: RFC 3339, or an age such as 2h or 7d (default now)")
	flags.StringVar(&r.after, "after", "", "only what failed at or after this `time`")
	flags.StringArrayVar(&r.spec.Filter.MessageIDs, "id", nil, "only the message with this `id` (can repeat)")
	flags.Int64Var(&r.spec.MaxMessages, "max", 0, "at most this many (default all)")
	if action == delivery.Preview {
		flags.DurationVar(&r.timeout, "timeout", defaultPreviewTimeout, "how long to wait for the list; 0 is no limit")
	} else {
		flags.DurationVar(&r.timeout, "timeout", 0, "how long to wait for the end; the work goes on afterwards (default no limit)")
		flags.StringVar(&r.spec.Reason, "reason", "", "why, for the record (required)")
		flags.Int32Var(&r.spec.RatePerSecond, "rate", 0, "at most this many each second (default as fast as the broker confirms)")
		flags.BoolVar(&r.wait, "wait", true, "follow the work to its end")
		flags.BoolVarP(&r.yes, "yes", "y", false, "do not ask")
		flags.Lookup("yes").Hidden = action == delivery.Replay // a replay never asks
	}
	if action == delivery.Replay && store.owner == policyKind {
		flags.BoolVar(&r.spec.PastMarkerRetention, "past-marker-retention", false, "also replay letters older than the duplicate markers, which can take effect twice")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A script whose count came out as zero must not get all of them.
		if flags.Changed("max") && r.spec.MaxMessages < 1 || flags.Changed("rate") && r.spec.RatePerSecond < 1 {
			return errors.New("--max and --rate must be 1 or more: leave them out for no limit")
		}
		if flags.Changed("before") && r.before == "" || flags.Changed("after") && r.after == "" {
			return errors.New("--before and --after cannot be empty: leave them out for no limit")
		}
		if action != delivery.Preview && strings.TrimSpace(r.spec.Reason) == "" {
			return fmt.Errorf("a %s stays as a record: say why with --reason", verb)
		}
		return a.handleLetters(cmd.Context(), r, args[0])
	}
	return cmd
}

func (a *app) handleLetters(ctx context.Context, r *letterRequest, name string) error {
	c, err := a.connect(false)
	if err != nil {
		return err
	}
	target, _, err := find[metav1.PartialObjectMetadata](ctx, c, name, r.store.owner)
	if err != nil {
		return err
	}
	r.spec.TargetRef = v1alpha1.ReplayTarget{Kind: r.store.owner.name, Name: target.Name}
	if r.spec.RequestedBy, err = c.caller(ctx); err != nil {
		return err
	}
	action := delivery.Action(r.spec.Action)
	asks := action == delivery.Discard && !r.yes
	if err := r.setTimes(c.now(), asks); err != nil {
		return err
	}
	if action == delivery.Preview {
		listed, err := a.preview(ctx, c, r.spec, r.timeout)
		if err != nil {
			return err
		}
		return a.report(r, listed)
	}
	if asks {
		if proceed, err := a.confirmDiscard(ctx, c, r); !proceed {
			return err
		}
	}
	record, err := c.startReplay(ctx, r.spec)
	if err != nil {
		return err
	}
	a.notef("DeadLetterReplay %s/%s is the record.", record.Namespace, record.Name)
	if r.wait {
		if err := a.follow(ctx, c, record, r.timeout); errors.Is(err, errDeleted) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w\nit goes on in the cluster; to stop it, run: kubectl waybill -n %s pause dlr/%s", err, record.Namespace, record.Name)
		}
	}
	return a.report(r, record)
}

// setTimes fills in the filter. A closed one ends in the past, so that two passes see the same letters.
func (r *letterRequest) setTimes(now time.Time, closed bool) error {
	before := now.Add(time.Second)
	if r.before != "" {
		var err error
		if before, err = parseTime("--before", r.before, now); err != nil {
			return err
		}
	}
	if closed && before.After(now) {
		before = now
	}
	r.spec.Filter.Before = metav1.NewTime(before)
	if r.after == "" {
		return nil
	}
	after, err := parseTime("--after", r.after, now)
	// The API drops a fraction of a second, which would take in letters from before the given time.
	after = after.Add(time.Second - 1).Truncate(time.Second)
	if err == nil && !after.Before(before) {
		err = fmt.Errorf("nothing can fail after %s and before %s: give --after the earlier time", stamp(after), stamp(before))
	}
	r.spec.Filter.After = new(metav1.NewTime(after))
	return err
}

func parseTime(flag, text string, now time.Time) (time.Time, error) {
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return at, nil
	}
	if age, err := delivery.ParseDuration(text); err == nil && age != delivery.Forever {
		return now.Add(-age), nil
	}
	return time.Time{}, fmt.Errorf("%s %q is no time: give one with its zone, such as %s, or an age such as 90m or 7d", flag, text, stamp(now))
}

// confirmDiscard shows what would go, and asks.
func (a *app) confirmDiscard(ctx context.Context, c *cluster, r *letterRequest) (proceed bool, _ error) {
	listed, err := a.preview(ctx, c, r.spec, defaultPreviewTimeout)
	if err != nil {
		return false, err
	}
	if listed.Status.Phase == v1alpha1.ReplayFailed || listed.Status.Handled == 0 {
		return false, a.report(r, listed)
	}
	const shown = 20
	p := newPage(a.ErrOut)
	listed.Status.Letters = listed.Status.Letters[:min(len(listed.Status.Letters), shown)]
	writeLetters(p, listed)
	if err := p.flush(); err != nil {
		return false, err
	}
	// Whatever turns up meanwhile, no more go than the person agreed to.
	r.spec.MaxMessages = listed.Status.Handled
	err = a.confirm(ctx, fmt.Sprintf("Delete %s of %s/%s for good?", counted(listed.Status.Handled, r.store.noun), c.namespace, r.spec.TargetRef.Name))
	return err == nil, err
}

func (a *app) report(r *letterRequest, replay *v1alpha1.DeadLetterReplay) (err error) {
	if isData(*r.format) {
		replay.ManagedFields = nil
		err = writeData(a.Out, *r.format, replay)
	} else if replay.Status.Phase.Final() {
		p := newPage(a.Out)
		writeLetters(p, replay)
		err = p.flush()
	}
	for _, warning := range replay.Status.Warnings {
		a.notef("Warning: %s", warning)
	}
	if err == nil && replay.Status.Phase == v1alpha1.ReplayFailed {
		return errNo
	}
	return err
}

func writeLetters(p *page, replay *v1alpha1.DeadLetterReplay) {
	s := &replay.Status
	if s.Phase == v1alpha1.ReplayFailed {
		p.linef("%s %s", p.paint(red, "Failed:"), s.Summary)
	} else {
		p.linef("%s", s.Summary)
	}
	if len(s.Letters) == 0 {
		return
	}
	rows := [][]string{{"ID", "REASON", "ATTEMPTS", "FAILED AT"}}
	for _, letter := range s.Letters {
		row := []string{"<none>", letter.Reason, "-", "-"}
		if letter.ID != "" {
			row[0] = letter.ID
		}
		if letter.Attempts > 0 {
			row[2] = strconv.Itoa(int(letter.Attempts))
		}
		if letter.FailedAt != nil {
			row[3] = stamp(letter.FailedAt.Time)
		}
		rows = append(rows, row)
	}
	p.table("", rows)
	if more := s.Handled - int64(len(s.Letters)); more > 0 {
		p.linef("... and %s more: narrow the list with --after, --before or --id.", more)
	}
}

func counted(n int64, noun string) string { return topology.Counted(int(n), noun) }
