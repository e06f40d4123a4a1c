package launch

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
)

// unknownMark, a private-use character, travels through expansions inside whatever only a real run would know.
const unknownMark = "\ue000"

// maxExpanded bounds all that one text expands to, in bytes.
const maxExpanded = 4 << 20

var errTooLarge = errors.New("its variables expand to too much text")

// isSetting leaves out names that are themselves put together at run time.
func isSetting(name string) bool {
	return !strings.Contains(name, unknownMark) && envnames.IsSetting(name)
}

// variable is one of the shell's.
type variable struct {
	text                string
	list                []string
	exported, inherited bool
}

func (v variable) setting(name string) jobenv.Setting {
	value, origin := strings.ReplaceAll(v.text, unknownMark, ""), jobenv.FromLaunch
	if v.inherited {
		origin = jobenv.FromEnvironment
	}
	return jobenv.Setting{Name: name, Value: value, Origin: origin, Unknown: value != v.text}
}

// shell follows a script's variables from its first line to its last.
type shell struct {
	vars     map[string]variable
	launches []*command
	// underSlurm is set for a batch script, whose MPI daemons inherit its whole environment.
	underSlurm, exportAll bool
	// batch is what sbatch's directives say of the job.
	batch jobenv.Shape

	open Opener
	// unread says which sourced files could not be read. moved is set after a cd, and depth counts the files being sourced.
	unread []string
	moved  bool
	depth  int
	// sawUnknown is set whenever an expansion meets something unknown.
	sawUnknown bool
	expanded   int
	err        error
}

// readDirectives applies sbatch's options, which a shell takes for comments.
func (s *shell) readDirectives(text string) {
	for line := range strings.Lines(text) {
		options, ok := strings.CutPrefix(line, "#SBATCH")
		if !ok {
			continue
		}
		s.underSlurm = true
		c := s.newCommand(0)
		c.scan(append([]string{"sbatch"}, strings.Fields(options)...))
		s.batch = c.Shape
		if c.exportList == "" {
			continue
		}
		clear(s.vars)
		for name, value := range c.Vars {
			s.vars[name] = variable{text: value.Value, exported: true, inherited: value.Origin == jobenv.FromEnvironment}
		}
		if c.Style == jobenv.SlurmList {
			s.vars[slurmExportVariable] = variable{text: c.exportList, exported: true}
		}
	}
}

func parse(text string) (*syntax.File, error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if bad, ok := errors.AsType[syntax.ParseError](err); ok {
		return nil, fmt.Errorf("line %d, column %d: %s", bad.Pos.Line(), bad.Pos.Col(), bad.Text)
	}
	return file, err
}

func (s *shell) visit(node syntax.Node) bool {
	if s.err != nil {
		return false
	}
	switch node := node.(type) {
	case *syntax.CallExpr:
		s.call(node)
	case *syntax.DeclClause:
		s.declare(node)
	case *syntax.IfClause:
		s.branch(node.Then)
		if node.Else != nil {
			s.visit(node.Else)
		}
	case *syntax.BinaryCmd:
		if node.Op != syntax.OrStmt && !isTest(node.X) {
			return true // such as `cd run && export ...`, whose first part is meant to succeed
		}
		syntax.Walk(node.X, s.visit)
		s.branch([]*syntax.Stmt{node.Y})
	case *syntax.CaseItem:
		s.branch(node.Stmts)
	case *syntax.WordIter:
		delete(s.vars, node.Name.Value)
	case *syntax.Word:
	default:
		return true
	}
	return false
}

func isTest(statement *syntax.Stmt) bool {
	switch command := statement.Cmd.(type) {
	case *syntax.TestClause, *syntax.ArithmCmd:
		return true
	case *syntax.CallExpr:
		return len(command.Args) > 0 && slices.Contains([]string{"[", "test"}, command.Args[0].Lit())
	}
	return false
}

// branch follows statements that may not run. What they set is unknown afterwards.
func (s *shell) branch(statements []*syntax.Stmt) {
	s.countExpanded(len(s.vars))
	before := maps.Clone(s.vars)
	for _, statement := range statements {
		syntax.Walk(statement, s.visit)
	}
	for name, v := range s.vars {
		if v.text != before[name].text {
			v.text += unknownMark
			s.vars[name] = v
		}
	}
}

func (s *shell) declare(clause *syntax.DeclClause) {
	export := clause.Variant.Value == "export"
	for _, arg := range clause.Args {
		if arg.Name != nil {
			s.assign(arg, export)
			continue
		}
		for _, word := range s.fields(arg.Value) {
			export = export || word == "-x"
			if name, text, ok := strings.Cut(word, "="); ok {
				s.vars[name] = variable{text: text, exported: export}
			}
		}
	}
}

func (s *shell) assign(a *syntax.Assign, export bool) {
	v, exists := s.vars[a.Name.Value]
	v.exported = v.exported || export || s.exportAll
	if !a.Append && !a.Naked {
		v.text, v.list, v.inherited = "", nil, false
	}
	switch {
	case a.Naked && !exists:
		return
	case a.Array != nil:
		for _, element := range a.Array.Elems {
			v.list = append(slices.Clip(v.list), s.fields(element.Value)...)
			s.countExpanded(len(v.list))
		}
	case a.Value != nil:
		s.sawUnknown = false
		text, err := expand.AssignValue(s.config(), a.Value)
		if err != nil || s.sawUnknown {
			text += unknownMark
		}
		s.countExpanded(len(text))
		v.text += text
	}
	s.vars[a.Name.Value] = v
}

func (s *shell) countExpanded(bytes int) {
	s.expanded += bytes + 1
	if s.expanded > maxExpanded {
		s.err = errTooLarge
	}
}

func (s *shell) call(call *syntax.CallExpr) {
	words := s.fields(call.Args...)
	if len(words) == 0 {
		for _, a := range call.Assigns {
			s.assign(a, false)
		}
		return
	}
	switch words[0] {
	case "unset":
		for _, name := range words[1:] {
			delete(s.vars, name)
		}
	case "set":
		s.exportAll = slices.Contains(words, "-a") || s.exportAll && !slices.Contains(words, "+a")
	case "setenv": // csh
		if len(words) == 3 {
			s.vars[words[1]] = variable{text: words[2], exported: true}
		}
	case "source", ".":
		if len(words) > 1 {
			s.source(words[1])
		}
	case "cd", "pushd":
		s.moved = true
	case "echo", "printf", "grep", "sed", "cat", "test", "[", ":":
	default:
		s.countExpanded(len(s.vars))
		saved := maps.Clone(s.vars)
		for _, a := range call.Assigns {
			s.assign(a, true)
		}
		hasOwn := slices.ContainsFunc(call.Assigns, func(a *syntax.Assign) bool { return isSetting(a.Name.Value) })
		s.start(words, call.Pos().Line(), hasOwn)
		s.vars = saved
	}
}

// environment returns the NCCL and UCX variables that a command would get. A variable that was
// never exported is among them, marked as such unless the text is a bare list of settings.
func (s *shell) environment(bareList bool) map[string]jobenv.Setting {
	vars := map[string]jobenv.Setting{}
	for name, v := range s.vars {
		if v.list != nil || !isSetting(name) || !v.exported && !bareList && !envnames.ReadByLibrary(name) {
			continue
		}
		value := v.setting(name)
		if !v.exported && !bareList {
			value.Reach = jobenv.NotExported
		}
		vars[name] = value
	}
	return vars
}

func (s *shell) fields(words ...*syntax.Word) (all []string) {
	for _, word := range words {
		if word == nil {
			continue
		}
		first := len(all)
		s.sawUnknown = false
		for field, err := range expand.FieldsSeq(s.config(), word) {
			s.countExpanded(len(field))
			if s.err != nil {
				return nil
			}
			if err != nil {
				field = unknownMark
			}
			all = append(all, field)
		}
		// Arithmetic and trimming can lose the mark.
		if last := len(all) - 1; s.sawUnknown && last >= first && !strings.Contains(strings.Join(all[first:], ""), unknownMark) {
			all[last] += unknownMark
		}
	}
	return all
}

// config leaves file name patterns as they are, and stands a mark in for the output of commands.
func (s *shell) config() *expand.Config {
	return &expand.Config{
		Env: s,
		CmdSubst: func(w io.Writer, _ *syntax.CmdSubst) error {
			s.sawUnknown = true
			_, err := io.WriteString(w, unknownMark+"$(...)")
			return err
		},
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return unknownMark, nil },
	}
}

// Get implements expand.Environ.
func (s *shell) Get(name string) expand.Variable {
	v, set := s.vars[name]
	switch {
	case v.list != nil:
		return expand.Variable{Set: true, Kind: expand.Indexed, List: v.list}
	case set:
		s.sawUnknown = s.sawUnknown || v.setting(name).Unknown
	case name == "IFS" || envnames.ReadByLibrary(name):
		return expand.Variable{}
	default:
		// PWD is looked up for every word, in case it is a pattern.
		s.sawUnknown, v.text = s.sawUnknown || name != "PWD", unknownMark+"$"+name
	}
	return expand.Variable{Set: true, Kind: expand.String, Str: v.text}
}

// Each implements expand.Environ. Only ${!prefix*} lists variables, and it gets none.
func (s *shell) Each(func(string, expand.Variable) bool) {}

// Set implements expand.WriteEnviron, for ${NAME:=default}.
func (s *shell) Set(name string, to expand.Variable) error {
	s.vars[name] = variable{text: to.String(), exported: s.vars[name].exported}
	return nil
}
