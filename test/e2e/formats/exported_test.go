package formats_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/test/harness"
)

// goNames has what each package that others can import exports, with the types of functions and fields.
func goNames(t *testing.T) (names []string) {
	t.Helper()
	root := harness.Root(t)
	must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "cmd", "internal", "test", "testdata"}, entry.Name()):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, exported := range exportedBy(file) {
			names = append(names, "go "+path.Dir(name)+" "+exported)
		}
		return nil
	}))
	return names
}

func exportedBy(file *ast.File) (names []string) {
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			receiver := strings.TrimPrefix(typeList(node.Recv), "*")
			if receiver == "" || token.IsExported(receiver) {
				signature := "(" + typeList(node.Type.Params) + ") " + typeList(node.Type.Results)
				names = append(names, strings.Trim(receiver+"."+node.Name.Name+signature, ". "))
			}
			return false
		case *ast.ValueSpec:
			for _, name := range node.Names {
				names = append(names, name.Name)
			}
		case *ast.TypeSpec:
			names = append(names, typeNames(node)...)
		}
		return true
	})
	return names
}

func typeNames(spec *ast.TypeSpec) []string {
	structure, ok := spec.Type.(*ast.StructType)
	if !ok {
		return []string{spec.Name.Name + " " + types.ExprString(spec.Type)}
	}
	names := []string{spec.Name.Name + " struct"}
	for _, field := range structure.Fields.List {
		if len(field.Names) == 0 {
			names = append(names, spec.Name.Name+" embeds "+types.ExprString(field.Type))
		}
		for _, name := range field.Names {
			names = append(names, spec.Name.Name+"."+name.Name+" "+types.ExprString(field.Type))
		}
	}
	return names
}

// typeList leaves the names of parameters out, since they may change.
func typeList(fields *ast.FieldList) string {
	if fields == nil {
		return ""
	}
	var list []string
	for _, field := range fields.List {
		list = append(list, slices.Repeat([]string{types.ExprString(field.Type)}, max(1, len(field.Names)))...)
	}
	return strings.Join(list, ", ")
}
