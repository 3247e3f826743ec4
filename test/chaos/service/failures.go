package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"
)

// Of each period messages, one fails on every attempt and one on its first. The proofs of
// the checker end before either.
const (
	period   = 499
	poisoned = 350
	flaky    = 400
)

var errOnPurpose = errors.New("this attempt fails on purpose")

// failures logs to files, which neither a rollback nor a kill undoes.
type failures struct{ dir string }

// try returns an error for an attempt that is to fail.
func (f failures) try(route string, n, attempt int) error {
	if n%period != poisoned && (n%period != flaky || attempt > 1) {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(f.dir, route), os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		_, err = fmt.Fprintln(file, n, attempt, time.Now().UnixMilli())
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
	return errOnPurpose
}
