package resolve

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/keyferry/keyferry/providers"
)

// A handedAnswer is an entry's last answer, on its way to another replica. That may be of a later release.
type handedAnswer struct {
	// Settings tells whether both mean the same store by Source.
	Source, Settings string
	Request          providers.Request
	List             bool
	Namespace        string
	// Age is no time of day, since the two clocks may differ.
	Age time.Duration

	Missing  string
	Version  string
	Data     []byte
	Fields   map[string][]byte
	Children []string
}

func (s *source) settings() string {
	text, _ := json.Marshal(s.spec.StoreSettings) //nolint:errchkjson // It is plain data.
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

func convertFields[To, From ~[]byte](fields map[string]From) (converted map[string]To) {
	if fields != nil {
		converted = make(map[string]To, len(fields))
	}
	for name, content := range fields {
		converted[name] = To(content)
	}
	return converted
}

// HandOver writes every answer that may stand in during an outage, values included, for another replica's TakeOver.
func (r *Resolver) HandOver(w io.Writer) error {
	encoder := json.NewEncoder(w)
	for _, answer := range r.lastAnswers() {
		if err := encoder.Encode(answer); err != nil {
			return err
		}
	}
	return nil
}

func (r *Resolver) lastAnswers() (answers []handedAnswer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stored := range r.sources.Range {
		found, _ := stored.(*source)
		settings := found.settings()
		for key, e := range found.connection.entries {
			last := e.fallback()
			if last == nil || last.secret.Issued {
				continue
			}
			answer := handedAnswer{
				Source: found.connection.source, Settings: settings, Request: key.Request, List: key.list, Namespace: e.payer, Age: time.Since(last.started),
				Version: last.secret.Version, Data: last.secret.Data, Fields: convertFields[[]byte](last.secret.Fields), Children: last.children,
			}
			if last.err != nil {
				answer.Missing = last.err.Error()
			}
			answers = append(answers, answer)
		}
	}
	return answers
}

// TakeOver reads what a HandOver wrote after the time asked. The answers only ever stand in, as the other replica's would have.
func (r *Resolver) TakeOver(from io.Reader, asked time.Time) (taken int, err error) {
	for decoder := json.NewDecoder(from); ; {
		var answer handedAnswer
		if err := decoder.Decode(&answer); errors.Is(err, io.EOF) {
			return taken, nil
		} else if err != nil {
			return taken, errors.New("the answer was cut short") // The decoder's error could quote a value.
		}
		if r.takeOver(&answer, asked) {
			taken++
		}
	}
}

func (r *Resolver) takeOver(answer *handedAnswer, asked time.Time) bool {
	last := &reading{started: asked.Add(-answer.Age), children: answer.Children, secret: providers.Secret{
		Version: answer.Version, Data: answer.Data, Fields: convertFields[providers.Bytes](answer.Fields),
	}}
	if answer.Missing != "" {
		last.err = providers.Errorf(providers.NotFound, "%s", answer.Missing)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	found, key := r.source(answer.Source), key{answer.Request, answer.List}
	if found == nil || found.settings() != answer.Settings {
		return false
	}
	e := found.connection.entries[key]
	if e == nil {
		e = newEntry(found.connection, key)
		e.wakeIn(time.Second)
	} else if e.answered || e.lastAnswer != nil && e.lastAnswer.started.After(last.started) {
		return false
	}
	defer e.release(answer.Namespace)
	if e.hold(answer.Namespace) != nil || e.resize(sizeOf(key, last)) != nil {
		e.drop()
		return false
	}
	e.lastAnswer = last
	return true
}
