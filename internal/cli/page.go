package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/cli-runtime/pkg/printers"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// colour is an ANSI graphic rendition.
type colour string

const (
	bold    colour = "1"
	faint   colour = "2"
	red     colour = "1;31"
	green   colour = "32"
	yellow  colour = "33"
	magenta colour = "35"
	cyan    colour = "36"
)

var stateColours = map[v1alpha1.State]colour{
	v1alpha1.StateVerified: green, v1alpha1.StateDeclared: cyan, v1alpha1.StateAtRisk: yellow,
	v1alpha1.StateUnknown: magenta, v1alpha1.StateBroken: red, stateStale: magenta,
}

// page writes lines for people. Whatever goes into a line is shown as text, so that nothing from a
// cluster, a message or a file can move the cursor or forge a line.
type page struct {
	out      *bufio.Writer
	coloured bool
}

// painted is text that is already safe to print.
type painted string

func newPage(out io.Writer) *page {
	return &page{out: bufio.NewWriter(out), coloured: printers.AllowsColorOutput(out)}
}

// isLive reports whether a stream is a terminal on which a line can be drawn again.
func isLive(out io.Writer) bool { return printers.IsTerminal(out) && os.Getenv("TERM") != "dumb" }

func (p *page) linef(format string, args ...any) {
	for i, arg := range args {
		if _, safe := arg.(painted); !safe {
			args[i] = plain(fmt.Sprint(arg))
		}
	}
	_, _ = fmt.Fprintf(p.out, format+"\n", args...) // flush reports the failure
}

func (p *page) paint(c colour, text string) painted {
	if !p.coloured || c == "" {
		return painted(plain(text))
	}
	return painted("\x1b[" + string(c) + "m" + plain(text) + "\x1b[0m")
}

// state pads a state to the given width and colours it.
func (p *page) state(s v1alpha1.State, width int) painted {
	return p.paint(stateColours[s], fmt.Sprintf("%-*s", width, s))
}

// table prints rows in columns.
func (p *page) table(indent string, rows [][]string) {
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(plain(cell)))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			_, _ = fmt.Fprintf(&line, "%-*s  ", widths[i], plain(cell))
		}
		p.linef("%s%s", indent, strings.TrimRight(line.String(), " "))
	}
}

func (p *page) flush() error { return p.out.Flush() }

// plain spells out the characters that a terminal or a browser would act on.
func plain(text string) string {
	if !strings.ContainsFunc(text, acts) {
		return text
	}
	var spelt strings.Builder
	for _, r := range text {
		if acts(r) {
			spelt.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			spelt.WriteRune(r)
		}
	}
	return spelt.String()
}

func acts(r rune) bool {
	return r < ' ' || r > '~' && (r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
}
