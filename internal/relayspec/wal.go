package relayspec

import "regexp"

var slotName = regexp.MustCompile(`^[a-z0-9_]{0,63}$`)

func (w WAL) validate(v *faults) {
	v.require(slotName.MatchString(w.Slot), "postgres.wal.slot is %q and may have only lower-case letters, digits and _, at most %d", w.Slot, MaxIdentifier)
	v.require(len(w.Publication) <= MaxIdentifier, "postgres.wal.publication is longer than PostgreSQL's %d bytes", MaxIdentifier)
}
