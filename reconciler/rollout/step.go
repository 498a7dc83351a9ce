package rollout

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyferry/keyferry/api/declaration"
	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/reconciler/rollout/decide"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/expr"
)

// tracked is what is remembered of a workload between steps. What must outlast the term is in its status too.
type tracked struct {
	uid      types.UID
	watches  map[readKey]*resolve.Watch
	followed sets.Set[declaration.Object]
	// inherited are the objects that an earlier term followed for it.
	inherited []string
	// readSince is from when its reads must date. confirming is set once it may go, and they are made again for that.
	readSince  time.Time
	confirming bool

	present []decide.Change
	values  string
	// last is in its spec from generation on. reloading is set while its sidecars may take the present values.
	last       decide.Update
	generation int64
	reloading  bool
	released   string
	// These are as in decide.Workload.
	staleSince, noticed, notBefore time.Time

	// verdict is the last that was written. It, warnings and known are guarded by the Roller's mu.
	verdict     v1alpha1.Verdict
	warnings    map[types.UID]warning
	known       map[types.UID]knownPod
	announced   string
	announcedAt time.Time
}

// step observes one workload, has that decided on, and carries it out.
func (r *Roller) step(ctx context.Context, k key) (again time.Duration, err error) {
	o := &observation{
		roller: r, key: k, workload: r.informers.workload(k), now: time.Now(),
		uses: map[useKey]*v1alpha1.Use{}, objects: map[declaration.Object]*object{}, pins: map[string][]expr.Reference{}, plans: map[readKey]*values{},
		ends: map[useKey]time.Time{},
	}
	o.tracked = r.track(k, o.workload)
	defer func() {
		for _, v := range o.plans {
			v.snapshot.Close()
		}
	}()
	if err := o.observe(ctx); err != nil {
		return 0, err
	}
	r.unfollow(k, o.tracked, o)
	o.warnOfUndelivered()
	switch {
	case !o.matters():
		r.forget(k)
		r.pacer.submit(k, nil)
		for _, p := range o.pods {
			clear(p.conditions)
		}
		err = o.deleteStatus(ctx)
	case !o.reading:
		err = o.act(ctx)
	}
	if err = errors.Join(err, o.patchPods(ctx)); !o.next.IsZero() {
		again = max(time.Until(o.next), 0) + time.Millisecond
	}
	return again, err
}

func (o *observation) act(ctx context.Context) (err error) {
	t := o.tracked
	w, a, answer := o.assess()
	// All that it uses is read again first. So changes that land together cause one restart, and none is for a value that is already gone.
	switch confirmed := t.confirming; {
	case !answer.Go:
		t.confirming = false
	case !confirmed:
		t.confirming, t.readSince = true, o.now
		o.roller.loop.Add(o.key)
	default:
		t.confirming, err = false, o.update(ctx, w, a, answer.Trial)
		w, a, answer = o.assess()
	}
	verdict, pods := decide.Conclude(w, *a, answer, o.roller.settings.Settings, o.now)
	for i, p := range o.pods {
		p.show(pods[i].Problem)
	}
	o.next = decide.Earliest(o.now, o.next, a.Next)
	return errors.Join(err, o.report(ctx, verdict, a), o.unblock(ctx, w, a))
}

func (o *observation) assess() (*decide.Workload, *decide.Assessment, decide.Answer) {
	t, w := o.tracked, o.result()
	since := func(holds bool, earlier time.Time) time.Time {
		if holds {
			return cmp.Or(earlier, o.now)
		}
		return time.Time{}
	}
	stale := slices.ContainsFunc(w.Pods, func(p decide.Pod) bool { return len(p.Stale) > 0 })
	w.StaleSince, w.Noticed = since(stale, t.staleSince), since(w.Needs() != decide.Reported, t.noticed)
	a := decide.Assess(w, o.roller.settings.Settings, o.now)
	if t.last = a.Last; !a.Unread {
		if t.staleSince, t.noticed = w.StaleSince, w.Noticed; !stale {
			t.released = o.release() // One left over must not skip a later trial.
		}
	}
	return w, &a, o.roller.pacer.submit(o.key, &a)
}

// track takes up what an earlier term left.
func (r *Roller) track(k key, w *workload) *tracked {
	r.mu.Lock()
	t := r.tracked[k]
	r.mu.Unlock()
	if t != nil && t.uid == w.UID {
		return t
	}
	r.forget(k)
	t = &tracked{uid: w.UID, watches: map[readKey]*resolve.Watch{}, followed: sets.New[declaration.Object](), readSince: r.Began}
	t.last = unseal(w.restart, r.DigestKey, w.UID)
	t.released = t.last.Release
	if status := r.informers.statuses.Get(k.Namespace, statusName(k)); status != nil {
		if last := unseal(status.Status.LastUpdate, r.DigestKey, w.UID); !last.Time.Before(t.last.Time) {
			t.last, t.released = last, status.Status.Released
		}
		if t.verdict, t.inherited = status.Status, status.Status.Objects; t.verdict.StaleSince != nil {
			t.staleSince = t.verdict.StaleSince.Time
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tracked[k] = t
	return t
}

func (r *Roller) forget(k key) {
	r.mu.Lock()
	t := r.tracked[k]
	delete(r.tracked, k)
	r.mu.Unlock()
	if t != nil {
		r.unfollow(k, t, &observation{})
	}
}

// unfollow stops following what an observation did not ask for.
func (r *Roller) unfollow(k key, t *tracked, o *observation) {
	for read, watch := range t.watches {
		if o.plans[read] == nil {
			watch.Close()
			delete(t.watches, read)
		}
	}
	for name := range t.followed {
		if object := o.objects[name]; object == nil || object.synced != nil {
			r.follower.Unfollow(k, k.Namespace, name)
			t.followed.Delete(name)
		}
	}
}
