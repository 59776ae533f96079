// Command gen compiles wire.proto to Go, with no need for protoc. Its argument is the folder to write in.
package main

import (
	"context"
	"log"
	"os"
	"path/filepath"

	"github.com/bufbuild/protocompile"
	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	compiler := protocompile.Compiler{
		Resolver:       &protocompile.SourceResolver{ImportPaths: []string{"../../../../.."}},
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	// The path is the file's name in protobuf's global registry, where it must be unique.
	const source = "actors/remote/internal/wire/wire.proto"
	files, err := compiler.Compile(context.Background(), source)
	if err != nil {
		log.Fatal(err)
	}
	plugin, err := protogen.Options{}.New(&pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{source},
		Parameter:      proto.String("paths=source_relative"),
		ProtoFile:      []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(files[0])},
	})
	if err != nil {
		log.Fatal(err)
	}
	code, err := gengo.GenerateFile(plugin, plugin.Files[0]).Content()
	if err == nil {
		err = os.WriteFile(filepath.Join(os.Args[1], "wire.pb.go"), code, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}
