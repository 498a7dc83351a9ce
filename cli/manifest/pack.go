package manifest

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"go.yaml.in/yaml/v3"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Objects are kept packed, in the order that they were added. A tree takes many times the memory of its
// text, parsing twice takes too long, and a file on disk is no place for what may hold Secrets.
type Objects struct {
	// Templates are the files of Helm charts that Read passed over.
	Templates []string

	count int
	// full batches are compressed, and the open one is not yet.
	full []batch
	open packer
}

type batch struct {
	data   []byte
	values int
}

// Pack keeps copies of the objects.
func Pack(objects ...*Object) *Objects {
	packed := &Objects{}
	for _, object := range objects {
		packed.Add(object)
	}
	return packed
}

// Len is the number of objects.
func (o *Objects) Len() int { return o.count }

// Add keeps a copy of the object, with each alias written out.
func (o *Objects) Add(object *Object) {
	o.count++
	if o.open.object(object); o.open.size.memory() > batchMemory {
		data := compress(func(w io.Writer) error { _, err := w.Write(o.open.data); return err })
		o.full = append(o.full, batch{data, o.open.size.values})
		o.open = packer{}
	}
}

// Batches gives new copies of the objects, a few at a time. It fails if visit keeps more than there is memory for.
func (o *Objects) Batches(visit func([]*Object)) error {
	var data bytes.Buffer
	for _, batch := range o.full {
		data.Reset()
		_, err := data.ReadFrom(flate.NewReader(bytes.NewReader(batch.data)))
		utilruntime.Must(err)
		visit(unpack(data.Bytes(), batch.values))
		if err := checkMemory(); err != nil {
			return err
		}
	}
	visit(unpack(o.open.data, o.open.size.values))
	return nil
}

// Each is Batches, for one object at a time.
func (o *Objects) Each(visit func(*Object)) error {
	return o.Batches(func(batch []*Object) {
		for _, object := range batch {
			visit(object)
		}
	})
}

var compressors = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed) // Only a wrong level fails.
	return w
}}

func compress(write func(io.Writer) error) []byte {
	var out bytes.Buffer
	w := compressors.Get().(*flate.Writer)
	defer compressors.Put(w)
	w.Reset(&out)
	utilruntime.Must(errors.Join(write(w), w.Close())) // It is all in memory.
	return bytes.Clone(out.Bytes())
}

// commonTags take one byte each.
var commonTags = []string{textTag, "!!map", "!!seq", "!!int", "!!bool", "!!null"}

type packer struct {
	data []byte
	size size
	line int
}

func (p *packer) number(n int) { p.data = binary.AppendVarint(p.data, int64(n)) }

func (p *packer) text(text string) {
	p.number(len(text))
	p.data, p.size.bytes = append(p.data, text...), p.size.bytes+len(text)
}

func (p *packer) object(object *Object) {
	p.text(object.File)
	p.node(object.Node.Node)
	p.number(len(object.Repeats))
	for _, repeat := range object.Repeats {
		p.node(repeat.Key.Node)
		p.node(repeat.Lost.Node)
	}
}

// node leaves out what nothing reads: the column, and comments on lines of their own.
func (p *packer) node(node *yaml.Node) {
	tag := slices.Index(commonTags, node.Tag)
	if p.number(tag); tag < 0 {
		p.text(node.Tag)
	}
	p.number(int(node.Kind))
	p.number(int(node.Style))
	p.number(node.Line - p.line) // Differences repeat, so they compress.
	p.line, p.size.values = node.Line, p.size.values+1
	p.text(node.Value)
	p.text(node.LineComment)
	p.number(len(node.Content))
	for _, child := range node.Content {
		p.node(child)
	}
}

type unpacker struct {
	data []byte
	line int
	// A batch's nodes are allocated at once, so to keep one is to keep them all.
	nodes    []yaml.Node
	children []*yaml.Node
}

func unpack(data []byte, values int) (objects []*Object) {
	u := unpacker{data: data, nodes: make([]yaml.Node, values), children: make([]*yaml.Node, values)}
	for len(u.data) > 0 {
		object := newObject(u.text(), u.node())
		for range u.number() {
			object.Repeats = append(object.Repeats, Repeat{u.node(), u.node()})
		}
		objects = append(objects, object)
	}
	return objects
}

func (u *unpacker) number() int {
	n, length := binary.Varint(u.data)
	u.data = u.data[length:]
	return int(n)
}

func (u *unpacker) text() string {
	length := u.number()
	text := string(u.data[:length])
	u.data = u.data[length:]
	return text
}

func (u *unpacker) node() Node {
	node := &u.nodes[0]
	u.nodes = u.nodes[1:]
	if tag := u.number(); tag >= 0 {
		node.Tag = commonTags[tag]
	} else {
		node.Tag = u.text()
	}
	node.Kind, node.Style = yaml.Kind(u.number()), yaml.Style(u.number()) //nolint:gosec // They were packed from these types.
	u.line += u.number()
	node.Line, node.Value, node.LineComment = u.line, u.text(), u.text()
	n := u.number()
	node.Content, u.children = u.children[:n:n], u.children[n:]
	for i := range node.Content {
		node.Content[i] = u.node().Node
	}
	return Node{node}
}
