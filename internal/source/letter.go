package source

import "github.com/waybill-operator/waybill/pkg/delivery"

// shortError is the error text that a letter keeps when room is scarce, in bytes.
const shortError = 64

// LetterForms lists the headers to add for a letter, from the fullest form to
// the smallest, for a message that is near its broker's limit. A dead letter's
// last form is none at all, which fits wherever the message did. A retry needs
// its letter, for the count.
func LetterForms(letter delivery.Letter) []delivery.Headers {
	short := letter
	short.Error = letter.Error[:min(len(letter.Error), shortError)]
	forms := []delivery.Headers{letter.Headers(), short.Headers()}
	if letter.Reason != delivery.ReasonRetry {
		forms = append(forms, nil)
	}
	return forms
}
