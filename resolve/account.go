package resolve

import (
	"container/list"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keyferry/keyferry/internal/fair"
)

const (
	// maxCached bounds the bytes that one namespace keeps in this process, over all sources, however much memory is free.
	maxCached = 64 << 20
	// entryOverhead and nameOverhead are about what an entry, and a field or child, take beyond their text.
	entryOverhead, nameOverhead = 2048, 64
)

var (
	errOverLimit = fmt.Errorf("the secrets that this namespace uses come to over %d MiB, which is all that keyferry keeps for one: "+
		"use fewer or smaller secrets, or move some workloads to another namespace", maxCached>>20)
	errOverShare = errors.New("keyferry's memory is full, and this namespace has its share of it: " +
		"use fewer or smaller secrets, or ask an administrator to raise keyferry's memory limit")
)

// An account is what one namespace keeps cached. An entry that several use counts toward the limit of each.
type account struct {
	bytes, entries int
	// unused holds the entries that nothing watches and that this namespace used last, oldest first.
	unused list.List
}

func (a *account) inUse() int { return a.entries - a.unused.Len() }

// accounts has one for each namespace that holds an entry.
type accounts map[string]*account

func sizeOf(key key, answer *reading) int {
	size := entryOverhead + len(key.Path) + len(key.Version) + len(key.Role) + len(key.Parameters)
	if answer == nil {
		return size
	}
	size += len(answer.secret.Data)
	for name, content := range answer.secret.Fields {
		size += nameOverhead + len(name) + len(content)
	}
	for _, name := range answer.children {
		size += nameOverhead + len(name)
	}
	return size
}

func (a *accounts) charge(namespace string, entries, bytes int) {
	if *a == nil {
		*a = accounts{}
	}
	charged := (*a)[namespace]
	if charged == nil {
		charged = &account{}
		(*a)[namespace] = charged
	}
	charged.entries += entries
	if charged.bytes += bytes; charged.bytes == 0 {
		delete(*a, namespace)
	}
}

// makeRoom evicts a namespace's unused entries until it can take more bytes, and reports whether it can.
func (a *accounts) makeRoom(namespace string, more int) bool {
	charged := (*a)[namespace]
	if charged == nil {
		return true
	}
	for charged.unused.Len() > 0 && charged.bytes+more > maxCached {
		oldest, _ := charged.unused.Front().Value.(*entry)
		oldest.evict()
	}
	return charged.bytes+more <= maxCached
}

// hold notes one more use by a namespace. An entry that is new, or about to give way, may find no room.
func (e *entry) hold(namespace string) error {
	if e.unused != nil {
		e.discharge()
	}
	if e.holders[namespace]++; e.holders[namespace] > 1 {
		return nil
	}
	e.connection.resolver.accounts.charge(namespace, 1, e.size)
	if e.holders[e.payer] == 0 {
		return e.pay(namespace)
	}
	return e.pay(e.payer, namespace)
}

// pay takes the entry's memory in the name of whichever namespace holds least, so that no other's excess costs it the entry.
func (e *entry) pay(namespaces ...string) error {
	accounts := e.connection.resolver.accounts
	e.payer = slices.MinFunc(namespaces, func(a, b string) int { return accounts[a].bytes - accounts[b].bytes })
	if !e.memory.Set(fair.Charge{Tenant: e.payer, Bytes: e.size, Spare: e.unused != nil}) {
		return errOverShare
	}
	return nil
}

// release ends one use. The last user is charged on, for as long as it has room.
func (e *entry) release(namespace string) {
	accounts := &e.connection.resolver.accounts
	switch {
	case e.evicted():
	case e.holders[namespace] > 1:
		e.holders[namespace]--
	case len(e.holders) > 1:
		delete(e.holders, namespace)
		if accounts.charge(namespace, -1, -e.size); namespace == e.payer {
			_ = e.pay(slices.Collect(maps.Keys(e.holders))...) // It takes no more than before.
		}
	default:
		e.unused = (*accounts)[namespace].unused.PushBack(e)
		_ = e.pay(namespace)
		accounts.makeRoom(namespace, 0)
	}
}

// resize fails only if no holder has room for the entry at its new size: a full namespace must not take a shared secret from the others.
func (e *entry) resize(size int) error {
	accounts := &e.connection.resolver.accounts
	growth, fits := size-e.size, false
	e.size = size
	for namespace := range e.holders {
		accounts.charge(namespace, 0, growth)
		fits = accounts.makeRoom(namespace, 0) || fits
	}
	if e.evicted() || !fits && growth >= 0 {
		return errOverLimit
	}
	return e.pay(slices.Collect(maps.Keys(e.holders))...)
}

// discharge takes the entry off every account.
func (e *entry) discharge() {
	accounts := &e.connection.resolver.accounts
	for namespace := range e.holders {
		if e.unused != nil {
			(*accounts)[namespace].unused.Remove(e.unused)
		}
		accounts.charge(namespace, -1, -e.size)
	}
	clear(e.holders)
	e.unused = nil
}

// giveWay frees the entry's memory for a namespace that holds less.
func (e *entry) giveWay() {
	e.connection.resolver.mu.Lock()
	defer e.connection.resolver.mu.Unlock()
	if !e.evicted() {
		e.drop()
	}
}

// drop evicts an entry that may be in use.
func (e *entry) drop() {
	e.evict()
	for watch := range e.watches {
		watch.changed()
	}
}
