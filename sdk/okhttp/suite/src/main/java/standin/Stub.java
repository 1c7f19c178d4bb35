package standin;

import java.util.function.Predicate;
import java.util.regex.Pattern;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.tree.ClassNode;
import org.objectweb.asm.tree.MethodNode;

/** A class as an SDK has it: its visible members, with no code, and no mention of a class that the SDK lacks. */
final class Stub {
  private static final Pattern MENTION = Pattern.compile("L([^;]+);");

  private Stub() {}

  static byte[] of(byte[] real, Predicate<String> exists) {
    ClassNode type = new ClassNode();
    new ClassReader(real).accept(type, ClassReader.SKIP_CODE | ClassReader.SKIP_DEBUG);
    type.version = Opcodes.V1_8;
    type.nestHostClass = null;
    type.nestMembers = type.permittedSubclasses = null;
    type.invisibleAnnotations = null;
    type.fields.forEach(field -> field.visibleAnnotations = field.invisibleAnnotations = null);
    if (type.superName != null && !exists.test(type.superName)) type.superName = "java/lang/Object";
    type.interfaces.removeIf(exists.negate());
    type.innerClasses.removeIf(inner -> !exists.test(inner.name));
    type.fields.removeIf(field -> !isKept(field.access, field.desc, exists));
    type.methods.removeIf(method -> !isKept(method.access, method.desc, exists));
    for (MethodNode method : type.methods) {
      method.visibleAnnotations = method.invisibleAnnotations = null;
      if ((method.access & (Opcodes.ACC_ABSTRACT | Opcodes.ACC_NATIVE)) != 0) continue;
      method.visitInsn(Opcodes.ACONST_NULL);
      method.visitInsn(Opcodes.ATHROW);
    }
    ClassWriter stub = new ClassWriter(ClassWriter.COMPUTE_MAXS);
    type.accept(stub);
    return stub.toByteArray();
  }

  private static boolean isKept(int access, String descriptor, Predicate<String> exists) {
    return (access & (Opcodes.ACC_PUBLIC | Opcodes.ACC_PROTECTED)) != 0
        && MENTION.matcher(descriptor).results().allMatch(mention -> exists.test(mention.group(1)));
  }
}
