package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// signalTree signals a process and then its descendants, and returns their ids. A process group
// would not do: PostgreSQL's backends and Erlang's helpers each start a session of their own.
func signalTree(root int, signal syscall.Signal) ([]int, error) {
	if err := signalIfAlive(root, signal); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	children := map[int][]int{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent, ok := readStat(pid); ok {
				children[parent] = append(children[parent], pid)
			}
		}
	}
	tree := []int{root}
	for i := 0; i < len(tree); i++ {
		for _, child := range children[tree[i]] {
			if err := signalIfAlive(child, signal); err != nil {
				return nil, err
			}
			tree = append(tree, child)
		}
	}
	return tree, nil
}

// killTree stops the whole tree first, so that no member reacts to the death of another.
func killTree(root int) error {
	tree, err := signalTree(root, syscall.SIGSTOP)
	if err != nil {
		return err
	}
	for _, pid := range tree {
		if err := signalIfAlive(pid, syscall.SIGKILL); err != nil {
			return err
		}
	}
	return Await(context.Background(), func(context.Context) error {
		for _, pid := range tree {
			if Alive(pid) {
				return fmt.Errorf("process %d is still there", pid)
			}
		}
		return nil
	})
}

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	state, _, ok := readStat(pid)
	return ok && state != 'Z'
}

func signalIfAlive(pid int, signal syscall.Signal) error {
	if err := syscall.Kill(pid, signal); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

func readStat(pid int) (state rune, parent int, ok bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, 0, false
	}
	// The name before these fields is in parentheses and may hold any character.
	_, err = fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d", &state, &parent)
	return state, parent, err == nil
}
