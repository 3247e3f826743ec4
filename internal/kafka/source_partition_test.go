package kafka

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/internal/source"
)

const brokerMetadataLimit = 4096

// A partition passes between owners that read, settle, commit and die in any order.
func TestTheCommittedOffsetIsTheFinishedPrefixAndNothingIsLostOrRepeated(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []arrival // with gaps, as compaction leaves, and transaction markers
		offset := rapid.Int64Range(0, 1<<40).Draw(t, "first offset")
		for range rapid.IntRange(1, 60).Draw(t, "records") {
			a := arrival{offset: offset}
			if rapid.IntRange(0, 9).Draw(t, "kind") > 0 {
				a.delivery = new(source.Delivery)
			}
			log = append(log, a)
			offset += rapid.SampledFrom([]int64{1, 1, 1, 2, 1000}).Draw(t, "step")
		}

		var (
			committed, metadata = int64(-1), ""
			owner               uint64
			p                   *claimedPartition
			unread              []arrival
			held                []int64
			// live is what the owner knows, and stored what it knew at its last commit.
			live, stored = map[int64]int{}, map[int64]int{}
		)
		const finished = -1 // in place of a count of failures
		takeOver := func(t *rapid.T) {
			inherited, err := decodeCheckpoint(committed, metadata)
			require.NoError(t, err)
			owner++
			p, held, live = claimPartition(assignment{}, inherited, owner), nil, maps.Clone(stored)
			unread = slices.DeleteFunc(slices.Clone(log), func(a arrival) bool { return a.offset < committed })
		}
		read := func(t *rapid.T) {
			a := unread[0]
			unread = unread[1:]
			d := p.admit(a)
			require.Equal(t, a.delivery != nil && live[a.offset] != finished, d != nil, "delivery of offset %d", a.offset)
			if d != nil {
				require.Equal(t, live[a.offset], p.notes[a.offset].Failures)
				require.True(t, d.Redelivered || live[a.offset] == 0)
				held = append(held, a.offset)
			}
		}
		pick := func(t *rapid.T) int {
			if len(held) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(held)-1).Draw(t, "held")
		}
		commit := func(t *rapid.T) {
			c := p.snapshot(nil)
			committed, metadata, stored = c.base(), c.encode(false), maps.Clone(live)
			for _, a := range log {
				require.False(t, a.offset < committed && a.delivery != nil && live[a.offset] != finished, "the commit passed offset %d", a.offset)
			}
		}
		takeOver(t)
		read(t)
		t.Repeat(map[string]func(*rapid.T){
			"read": func(t *rapid.T) {
				for range min(len(unread), rapid.IntRange(1, 8).Draw(t, "count")) {
					read(t)
				}
			},
			"settle": func(t *rapid.T) {
				i := pick(t)
				p.settle(held[i])
				live[held[i]] = finished
				held = slices.Delete(held, i, i+1)
			},
			"fail": func(t *rapid.T) {
				offset := held[pick(t)]
				live[offset] = min(live[offset]+1, 20)
				p.notes[offset] = source.Note{Failures: live[offset]}
			},
			"commit": func(t *rapid.T) {
				if p.announced == 0 {
					t.Skip()
				}
				commit(t)
			},
			"die": takeOver,
		})

		for len(unread) > 0 {
			read(t)
		}
		for _, offset := range held {
			p.settle(offset)
			live[offset] = finished
		}
		commit(t)
		require.Equal(t, log[len(log)-1].offset+1, committed)
	})
}

func scattered(count int, gap int64) checkpoint {
	c := checkpoint{next: 1 << 50, epoch: 1 << 30, owner: 1<<64 - 1, notes: map[int64]source.Note{}}
	for range count {
		c.pending.Add(c.next)
		c.notes[c.next] = source.Note{Failures: 19, Due: time.UnixMilli(1 << 42)}
		c.next += gap
	}
	return c
}

func roundTrip(t *testing.T, c checkpoint, lossy bool) checkpoint {
	metadata := c.encode(lossy)
	require.LessOrEqual(t, len(metadata), brokerMetadataLimit)
	read, err := decodeCheckpoint(c.base(), metadata)
	require.NoError(t, err)
	return read
}

func TestATransactionsWindowFitsACheckpointHoweverScattered(t *testing.T) {
	c := scattered(MaxTransactionalInFlight, 1<<34)
	read := roundTrip(t, c, false)
	assert.Equal(t, c.pending, read.pending)
	assert.Equal(t, c.next, read.next)
}

func TestAnOverfullCheckpointErrsOnTheSideOfItsGuarantee(t *testing.T) {
	c := scattered(5000, 3)
	suspect := c.pending[4000]
	c.notes[suspect] = source.Note{Mark: source.Alone}

	read := roundTrip(t, c, false)
	kept := len(read.pending)
	assert.Equal(t, c.pending[:kept], read.pending)
	assert.Equal(t, c.pending[kept], read.next, "what was left out is read again")
	assert.Equal(t, c.notes[c.base()], read.notes[c.base()])
	assert.Equal(t, source.Alone, read.notes[suspect].Mark)

	assert.Equal(t, c.next, roundTrip(t, c, true).next, "under AtMostOnce it is not")
}

func TestMetadataThatIsNotForThisOffsetIsIgnored(t *testing.T) {
	c := scattered(3, 2)
	plain := checkpoint{next: 7, epoch: -1}
	for metadata, wantErr := range map[string]error{
		"": nil, "another client's member id": nil, c.encode(false): nil,
		"waybill/1/!": source.ErrUnreadable, "waybill/2/AA": errNewerCheckpoint,
	} {
		read, err := decodeCheckpoint(7, metadata)
		require.ErrorIs(t, err, wantErr, metadata)
		assert.Equal(t, plain, read)
	}
}

func TestRecordsWrittenOverACutLogAreNotSkipped(t *testing.T) {
	p := claimPartition(assignment{}, checkpoint{next: 10, pending: source.Window{2, 8}, epoch: 4}, 1)
	at := func(offset int64, epoch int32) *source.Delivery {
		return p.admit(arrival{offset: offset, epoch: epoch, delivery: new(source.Delivery)})
	}
	assert.NotNil(t, at(2, 4))
	assert.Nil(t, at(3, 4))
	assert.NotNil(t, at(4, 5))
	assert.NotNil(t, at(5, 5))
	assert.Equal(t, source.Window{2, 4, 5}, p.pending)
}

func TestAProcessDoesNotTakeItsOwnMarksForACrash(t *testing.T) {
	for self, want := range map[uint64]source.Mark{7: source.Idle, 9: source.Alone} {
		inherited := checkpoint{next: 1, pending: source.Window{0}, owner: 7, notes: map[int64]source.Note{0: {Failures: 2, Mark: source.Alone}}}
		assert.Equal(t, source.Note{Failures: 2, Mark: want}, claimPartition(assignment{}, inherited, self).notes[0])
	}
}

func FuzzDecodeCheckpoint(f *testing.F) {
	for _, c := range []checkpoint{scattered(0, 1), scattered(3, 1), scattered(9, 300)} {
		f.Add(c.base(), strings.TrimPrefix(c.encode(false), "waybill/1/"))
	}
	f.Fuzz(func(t *testing.T, committed int64, text string) {
		c, _ := decodeCheckpoint(committed, "waybill/1/"+text)
		require.Equal(t, committed, c.base())
		require.True(t, slices.IsSorted(c.pending))
		require.True(t, len(c.pending) == 0 || c.pending[len(c.pending)-1] < c.next)
	})
}

// Members see the copies of a retry in any order, and any number of times.
func TestNoMemberTakesTheEarliestRetryForACopy(t *testing.T) {
	place := rapid.Custom(func(t *rapid.T) retryPlace {
		return retryPlace{assignment{rapid.SampledFrom([]string{"1s", "5s"}).Draw(t, "tier"), rapid.Int32Range(0, 1).Draw(t, "partition")}, rapid.Int64Range(0, 3).Draw(t, "offset")}
	})
	rapid.Check(t, func(t *rapid.T) {
		var firsts firstRetries
		seen := map[retryName][]retryPlace{}
		for _, at := range rapid.SliceOf(place).Draw(t, "places") {
			name := retryName{rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "series"), rapid.IntRange(1, 2).Draw(t, "attempts")}
			seen[name] = append(seen[name], at)
			a := arrival{offset: at.offset, series: name.series, delivery: &source.Delivery{Note: source.Note{Failures: name.attempts}}}
			require.Equal(t, name.series != "" && at != slices.MinFunc(seen[name], retryPlace.compare), firsts.isCopy(at.assignment, a))
		}
	})
}
