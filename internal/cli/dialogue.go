package cli

import (
	"bufio"
	"context"
	"fmt"
	"strings"
)

func (a *app) printErrors(err error) {
	p := newPage(a.ErrOut)
	for line := range strings.SplitSeq(err.Error(), "\n") {
		p.linef("%s %s", p.paint(red, "error:"), line)
	}
	_ = p.flush()
}

// notef prints a line on standard error.
func (a *app) notef(format string, args ...any) {
	p := newPage(a.ErrOut)
	p.linef(format, args...)
	_ = p.flush()
}

// resultf prints a command's one line of output.
func (a *app) resultf(format string, args ...any) error {
	p := newPage(a.Out)
	p.linef(format, args...)
	return p.flush()
}

// confirm asks a question, and returns errNo unless the answer is yes.
func (a *app) confirm(ctx context.Context, question string) error {
	if _, err := fmt.Fprintf(a.ErrOut, "%s [y/N] ", plain(question)); err != nil {
		return err
	}
	answers := make(chan string, 1)
	go func() { // a read cannot be cancelled, so after an interrupt this ends with the process
		answer, _ := bufio.NewReader(a.In).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	a.notef("")
	a.notef("Nothing was done. To go ahead without being asked, add --yes.")
	return errNo
}
