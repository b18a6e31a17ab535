"""Small PTX modules."""

HEADER = ".version 8.0\n.target sm_89\n.address_size 64\n"

# Compiled separately, the callee must save registers for a caller that it cannot see.
WITH_CALL = f"""{HEADER}
.func (.param .b32 result) peers(.param .b32 key)
{{
    .reg .b32 %key, %mask;
    ld.param.b32 %key, [key];
    activemask.b32 %mask;
    match.any.sync.b32 %mask, %key, %mask;
    st.param.b32 [result], %mask;
    ret;
}}
.visible .entry group(.param .u64 out)
{{
    .reg .b32 %r<3>;
    .reg .b64 %out;
    .reg .pred %p;
    .param .b32 argument;
    .param .b32 answer;
    mov.u32 %r1, %tid.x;
    st.param.b32 [argument], %r1;
    call.uni (answer), peers, (argument);
    ld.param.b32 %r2, [answer];
    ld.param.u64 %out, [out];
    setp.eq.u32 %p, %r2, 0;
again:
    @%p atom.global.add.u32 %r1, [%out], %r2;
    setp.lt.u32 %p, %r1, 9;
    @%p bra again;
    ret;
}}
"""
TWO_KERNELS = WITH_CALL + ".visible .entry idle() { ret; }\n"


def spilling(values=40, cap=32):
    """It loads more values than it has registers, and needs them all again after their sum is known."""
    loads = "".join(
        f"ld.volatile.global.f32 %v{n}, [%p+{4 * n}];\nadd.f32 %s, %s, %v{n};\n" for n in range(values)
    )
    stores = "".join(
        f"mul.f32 %v{n}, %v{n}, %s;\nst.global.f32 [%p+{4 * n}], %v{n};\n" for n in range(values)
    )
    declarations = f".reg .f32 %v<{values}>, %s;\n.reg .b64 %p, %t;\n.reg .b32 %i;\n"
    start = "ld.param.u64 %p, [p];\nmov.u32 %i, %tid.x;\nmad.wide.u32 %p, %i, 1024, %p;\nmov.f32 %s, 0.0;\n"
    return f"{HEADER}.visible .entry spills(.param .u64 p)\n.maxnreg {cap}\n{{\n{declarations}{start}{loads}{stores}ret;\n}}\n"


def write_tree(folder, files):
    """Writes each text at its path under the folder."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
