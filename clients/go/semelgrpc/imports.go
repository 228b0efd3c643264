package semelgrpc

import (
	"maps"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"
)

type typesByName map[protoreflect.FullName]protoreflect.MessageDescriptor

var typesByFile sync.Map

// importedTypes returns the messages that a file declares, or imports directly or indirectly. Types that
// merely happen to be linked into the server do not count, since they differ between servers.
func importedTypes(file protoreflect.FileDescriptor) typesByName {
	if known, ok := typesByFile.Load(file); ok {
		return known.(typesByName)
	}
	types := typesByName{}
	types.add(file.Messages())
	for i := range file.Imports().Len() {
		maps.Copy(types, importedTypes(file.Imports().Get(i).FileDescriptor))
	}
	typesByFile.Store(file, types)
	return types
}

func (types typesByName) add(messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		message := messages.Get(i)
		types[message.FullName()] = message
		types.add(message.Messages())
	}
}
